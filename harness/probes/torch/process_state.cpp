#include "harness/probes/torch/process_state.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <limits>

namespace guardbit::harness {
namespace {

thread_local const ProcessWatch* current_watch = nullptr;

bool flushes_subnormals() {
  const volatile float smallest_normal = std::numeric_limits<float>::min();
  const volatile float half = smallest_normal / 2;
  return half == 0;
}

std::vector<std::pair<const char*, int>> read_switches(c10::DeviceType device) {
  const at::Context& context = at::globalContext();
  const auto precision = [&](at::Float32Backend backend, at::Float32Op op) {
    const at::Float32Precision set = context.float32Precision(backend, op);
    return static_cast<int>(set == at::Float32Precision::NONE ? at::Float32Precision::IEEE : set);
  };
  using Backend = at::Float32Backend;
  return {{"the default dtype", static_cast<int>(c10::get_default_dtype_as_scalartype())},
          {"the number of threads", at::get_num_threads()},
          {"grad mode", c10::GradMode::is_enabled()},
          {"autocast", at::autocast::is_autocast_enabled(device)},
          {"the flushing of subnormals", flushes_subnormals()},
          {"the use of deterministic algorithms", context.deterministicAlgorithms()},
          {"cuBLAS's float32 precision", precision(Backend::CUDA, at::Float32Op::MATMUL)},
          {"cuDNN's float32 precision", precision(Backend::CUDA, at::Float32Op::CONV)},
          {"oneDNN's float32 precision", precision(Backend::MKLDNN, at::Float32Op::MATMUL)},
          {"cuBLAS's float16 reductions", static_cast<int>(context.allowFP16ReductionCuBLAS())},
          {"cuBLAS's bfloat16 reductions", static_cast<int>(context.allowBF16ReductionCuBLAS())},
          {"cuBLAS's float16 accumulation", context.allowFP16AccumulationCuBLAS()},
          {"the CPU's float16 reductions", context.allowFP16ReductionCPU()}};
}

at::Tensor random_state(c10::Device device) {
  at::Generator generator =
      at::globalContext().defaultGenerator(device.is_cuda() ? device : c10::Device(c10::kCPU));
  const std::lock_guard lock(generator.mutex());
  return generator.get_state();
}

// To bfloat16, or to the dtype that the case works in already.
class Autocast {
 public:
  Autocast(c10::DeviceType device, const Case& c)
      : device_(device),
        was_enabled_(at::autocast::is_autocast_enabled(device)),
        old_dtype_(at::autocast::get_autocast_dtype(device)) {
    at::autocast::set_autocast_enabled(device, true);
    at::autocast::set_autocast_dtype(device, c.dtype == "float16" ? at::kHalf : at::kBFloat16);
    at::autocast::increment_nesting();
  }
  ~Autocast() {
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_dtype(device_, old_dtype_);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  c10::DeviceType device_;
  bool was_enabled_;
  at::ScalarType old_dtype_;
};

}  // namespace

ProcessWatch::ProcessWatch(const Case& watched_case, c10::Device where, CallRecord& into)
    : c(watched_case), device(where), record(into) {
  current_watch = this;
}

ProcessWatch::~ProcessWatch() { current_watch = nullptr; }

Kernel watched(Kernel kernel) {
  kernel.call = [call = std::move(kernel.call)](std::vector<c10::IValue> arguments,
                                                const Json& options) {
    if (current_watch == nullptr) return call(std::move(arguments), options);
    const auto& [c, device, record] = *current_watch;
    std::optional<c10::NoGradGuard> no_grad;
    std::optional<c10::InferenceMode> inference;
    std::optional<Autocast> autocast;
    if (c.mode == "no_grad") no_grad.emplace();
    if (c.mode == "inference_mode") inference.emplace();
    if (c.mode == "autocast") autocast.emplace(device.type(), c);

    const bool watches_random = c.calls >= kManyCalls && c.contract.deterministic;
    const at::Tensor random = watches_random ? random_state(device) : at::Tensor();
    const auto before = read_switches(device.type());
    std::vector<at::Tensor> results = call(std::move(arguments), options);
    const auto after = read_switches(device.type());
    for (size_t i = 0; i < before.size(); ++i) {
      if (before[i].second != after[i].second)
        record.changed_switches.emplace_back(before[i].first);
    }
    record.changed_random_state = watches_random && !random.equal(random_state(device));
    return results;
  };
  return kernel;
}

}  // namespace guardbit::harness
