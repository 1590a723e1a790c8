#include "benchmarks/machine.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "benchmarks/stopwatch.h"
#include "harness/probes/torch/tensor.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace guardbit::bench {
namespace {

// Twice the largest L2 of a GPU, which LibTorch's device interface does not tell.
constexpr double kBytesPastGpuCache = 256 << 20;
constexpr double kLeastBytesPastCache = 64 << 20;

// glibc raises these limits as a process frees large blocks, so whether a temporary costs page
// faults would depend on which workloads ran before. These are the values that they end at.
void settle_allocator() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
}

// The most `work` in a second, among the calls that were not disturbed.
std::optional<double> best_rate(harness::Device& device, double work,
                                const std::function<void()>& call) {
  constexpr int kMostTries = 20;
  constexpr double kMostSeconds = 0.3;
  call();
  std::optional<double> best;
  double spent = 0;
  for (int i = 0; i < kMostTries && spent < kMostSeconds; ++i) {
    const Sample sample = take_sample(device, 1, call);
    spent += sample.seconds;
    if (!sample.disturbed) best = std::max(best.value_or(0), work / sample.seconds);
  }
  return best;
}

}  // namespace

Machine::Machine(const std::string& device_name) : device_(harness::open_device(device_name)) {
  settle_allocator();
  // From here on, the device and the stream that samples run on are the current ones.
  device_->prepare();
  device_->synchronize();
}

harness::DeviceInfo Machine::info() const {
  harness::DeviceInfo info = device_->info();
  if (!device_->torch_device().is_cpu()) return info;
  for (const char* variable : {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "OMP_PROC_BIND"}) {
    if (const char* value = std::getenv(variable))
      info.fingerprint["switches"][variable] = harness::lowercase(value);
  }
  return info;
}

double Machine::bytes_past_cache() const {
  if (!device_->torch_device().is_cpu()) return kBytesPastGpuCache;
  const benchmark::CPUInfo& cpu = benchmark::CPUInfo::Get();
  double bytes = kLeastBytesPastCache;
  for (const benchmark::CPUInfo::CacheInfo& cache : cpu.caches) {
    const int instances = cache.num_sharing > 0 ? cpu.num_cpus / cache.num_sharing : 1;
    bytes = std::max(bytes, 2.0 * cache.size * std::max(1, instances));
  }
  return bytes;
}

std::optional<double> Machine::bandwidth() {
  if (!std::exchange(tried_bandwidth_, true)) {
    const at::Tensor from =
        at::ones({static_cast<int64_t>(bytes_past_cache() / 2)}, device_->torch_device());
    const at::Tensor to = at::empty_like(from);
    bandwidth_ = best_rate(*device_, 2.0 * from.nbytes(), [&] { to.copy_(from); });
  }
  return bandwidth_;
}

std::optional<double> Machine::linear_rate(harness::DType dtype) {
  const std::string name = name_of(dtype);
  if (!rates_.contains(name)) {
    const bool on_cpu = device_->torch_device().is_cpu();
    const int64_t rows = on_cpu ? 256 * at::get_num_threads() : 8192;
    const int64_t width = on_cpu ? 1024 : 4096;
    const auto options = at::device(device_->torch_device()).dtype(to_torch(dtype));
    const at::Tensor x = at::rand({rows, width}, options);
    const at::Tensor w = at::rand({width, width}, options);
    rates_[name] = best_rate(*device_, 2.0 * rows * width * width, [&] { at::linear(x, w); });
  }
  return rates_[name];
}

std::optional<double> Machine::peak_rate(harness::DType dtype) {
  const std::optional<double> wide = linear_rate(harness::DType::kFloat32);
  return wide ? std::max(wide, linear_rate(dtype)) : std::nullopt;
}

harness::Json Machine::measured() const {
  return {{"bytes_per_second", bandwidth_}, {"operations_per_second", rates_}};
}

}  // namespace guardbit::bench
