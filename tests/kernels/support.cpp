#include "tests/kernels/support.h"

#include "kernels/simd/targets.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <hwy/targets.h>

#include <algorithm>
#include <fstream>
#include <random>

namespace guardbit::test {
namespace {

at::Generator generator() {
  static const at::Generator shared = at::detail::createCPUGenerator(1);
  return shared;
}

struct PeakMeter final : c10::MemoryReportingInfoBase {
  void reportMemoryUsage(void*, int64_t change, size_t, size_t, c10::Device) override {
    held += change;
    peak = std::max(peak, held);
  }
  bool memoryProfilingEnabled() const override { return true; }

  int64_t held = 0;
  int64_t peak = 0;
};

}  // namespace

std::vector<at::Tensor> call_all(Path path, const std::string& op, Arguments arguments) {
  const std::string full = op.find("::") == std::string::npos ? "guardbit::" + op : op;
  const size_t dot = full.find('.');
  const std::string overload = dot == std::string::npos ? "" : full.substr(dot + 1);
  const c10::OperatorHandle handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(full.substr(0, dot).c_str(), overload.c_str());
  const std::vector<c10::Argument>& declared = handle.schema().arguments();
  while (arguments.size() < declared.size()) {
    arguments.push_back(declared[arguments.size()].default_value().value());
  }
  if (path == Path::kCpu) {
    handle.callBoxed(arguments);
  } else {
    // MPS has no kernel of its own, so its entry in the dispatch table is the portable one.
    handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::MPS), &arguments);
  }
  std::vector<at::Tensor> results(arguments.size());
  std::ranges::transform(arguments, results.begin(), [](auto& value) { return value.toTensor(); });
  return results;
}

at::Tensor call(Path path, const std::string& op, Arguments arguments) {
  return call_all(path, op, std::move(arguments)).at(0);
}

at::Tensor normal(at::IntArrayRef shape, at::ScalarType dtype) {
  return at::randn(shape, generator()).to(dtype);
}

at::Tensor integers(int64_t low, int64_t high, at::IntArrayRef shape) {
  return at::randint(low, high, shape, generator(), at::kLong);
}

at::Tensor scattered(const at::Tensor& tensor) {
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape.push_back(2);
  return at::full(shape, tensor.is_floating_point() ? kNaN : 1, tensor.options())
      .select(-1, 1)
      .copy_(tensor);
}

bool same_bits(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes() || a.scalar_type() != b.scalar_type()) return false;
  if (!a.is_floating_point()) return a.equal(b);
  const at::Tensor equal = a.eq(b).logical_and(a.signbit().eq(b.signbit()));
  return equal.logical_or(a.isnan().logical_and(b.isnan())).all().item<bool>();
}

double relative_error(const at::Tensor& actual, const at::Tensor& expected) {
  REQUIRE(actual.sizes() == expected.sizes());
  const at::Tensor truth = expected.to(at::kDouble);
  return actual.to(at::kDouble).sub(truth).abs().max().div(truth.abs().max()).item<double>();
}

int64_t peak_bytes(const std::function<void()>& body) {
  const auto meter = std::make_shared<PeakMeter>();
  const c10::DebugInfoGuard measuring(c10::DebugInfoKind::PROFILER_STATE, meter);
  body();
  return meter->peak;
}

void for_each_target(const std::function<void()>& body) {
  const auto restore = c10::make_scope_exit([] { hwy::SetSupportedTargetsForTest(0); });
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  REQUIRE(!targets.empty());
  for (const int64_t target : targets) {
    INFO("instruction set " << hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

void check_thread_invariance(const std::function<at::Tensor()>& compute) {
  const auto restore =
      c10::make_scope_exit([n = at::get_num_threads()] { at::set_num_threads(n); });
  at::set_num_threads(1);
  const at::Tensor expected = compute();
  for (const int threads : {2, 3, 7}) {
    CAPTURE(threads);
    at::set_num_threads(threads);
    CHECK(same_bits(compute(), expected));
  }
}

TemporaryFolder::TemporaryFolder() {
  std::random_device random;
  do {
    path_ = std::filesystem::temp_directory_path() / ("guardbit-" + std::to_string(random()));
  } while (!std::filesystem::create_directory(path_));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::string& name,
                                             const std::string& bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return path_ / name;
}

}  // namespace guardbit::test
