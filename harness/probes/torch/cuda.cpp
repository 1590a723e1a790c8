// The probes that only CUDA has. This file alone makes up libguardbit_harness_cuda.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/cuda/Sleep.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <fmt/format.h>
#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "harness/probes/torch/device.h"

namespace guardbit::harness {
namespace {

using TraceEntry = c10::CachingDeviceAllocator::TraceEntry;

// About 0.5 ms: the head start that work on another stream gets once the gate opens.
constexpr int64_t kHeadStartCycles = 1'000'000;

// Holds a stream still until the host has queued the whole call, however slow the host is. It
// gives way by itself in the end, since the kernel may be waiting for that stream.
class Gate {
 public:
  void close(cudaStream_t stream) {
    open_ = false;
    C10_CUDA_CHECK(cudaLaunchHostFunc(stream, wait, this));
  }
  void open() { open_ = true; }

 private:
  static void wait(void* gate) {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 100ms;
    while (!static_cast<Gate*>(gate)->open_ && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(50us);
    }
  }

  std::atomic<bool> open_ = true;
};

// Follows PyTorch's caching allocator, to poison and measure what a call takes from it.
class AllocationWatch {
 public:
  static AllocationWatch& instance() {
    static auto* watch = new AllocationWatch;  // The allocator never lets go of its trackers.
    return *watch;
  }

  void begin(uint8_t poison) {
    const std::lock_guard lock(mutex_);
    poison_ = poison;
    sizes_.clear();
    bytes_ = peak_ = 0;
  }

  int64_t end() {
    const std::lock_guard lock(mutex_);
    poison_.reset();
    return peak_;
  }

 private:
  AllocationWatch() {
    c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(
        [this](const TraceEntry& entry) { see(entry); });
  }

  void see(const TraceEntry& entry) {
    const std::lock_guard lock(mutex_);
    if (!poison_) return;
    if (entry.action_ == TraceEntry::ALLOC) {
      C10_CUDA_CHECK_WARN(cudaMemsetAsync(std::bit_cast<void*>(entry.addr_), *poison_, entry.size_,
                                          static_cast<cudaStream_t>(entry.stream_)));
      peak_ = std::max(peak_, bytes_ += sizes_[entry.addr_] = entry.size_);
    } else if (entry.action_ == TraceEntry::FREE_REQUESTED) {
      if (const auto block = sizes_.extract(entry.addr_)) bytes_ -= block.mapped();
    }
  }

  std::mutex mutex_;
  std::optional<uint8_t> poison_;
  std::unordered_map<size_t, int64_t> sizes_;
  int64_t bytes_ = 0;
  int64_t peak_ = 0;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(c10::DeviceIndex index) : index_(index) {}

  ~CudaDevice() override {
    if (!callers_stream_) return;
    gate().open();
    c10::cuda::setCurrentCUDAStream(*callers_stream_);
    C10_CUDA_CHECK_WARN(c10::cuda::SetDevice(callers_device_));
  }

  c10::Device torch_device() const override { return {c10::kCUDA, index_}; }

  DeviceInfo info() const override {
    const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(index_);
    Json fingerprint = software_fingerprint();
    int runtime = 0;
    C10_CUDA_CHECK(cudaRuntimeGetVersion(&runtime));
    fingerprint.update({{"multiprocessors", gpu.multiProcessorCount}, {"cuda", runtime}});
    return cuda_device_info(gpu.name, gpu.major, gpu.minor, fingerprint);
  }

  void make_current() override { c10::cuda::set_device(index_); }
  // cudaMallocAsync keeps no trace, and throws if it is asked for one.
  bool shows_allocations() const override {
    return c10::cuda::CUDACachingAllocator::name() == "native";
  }

  // Calls run on a stream of their own that does not wait for the default one, and their inputs
  // arrive late. A kernel that ignores the current stream then reads the previous call's.
  void prepare() override {
    if (!stream_) {
      at::globalContext().lazyInitDevice(c10::kCUDA);
      callers_device_ = c10::cuda::current_device();
      callers_stream_ = c10::cuda::getCurrentCUDAStream(index_);
      c10::cuda::set_device(index_);
      stream_ = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index_);
    }
    synchronize();
    c10::cuda::setCurrentCUDAStream(*stream_);
    gate().close(*stream_);
    at::cuda::sleep(kHeadStartCycles);
  }

  void begin_call(uint8_t poison) override {
    if (shows_allocations()) AllocationWatch::instance().begin(poison);
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_WARN);
  }

  DeviceRecord end_call() override {
    c10::cuda::warning_state().set_sync_debug_mode(c10::cuda::SyncDebugMode::L_DISABLED);
    if (!shows_allocations()) return {};
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(torch_device().index());
    return {.peak_bytes = AllocationWatch::instance().end(),
            .live_bytes = stats.allocated_bytes[0].current};
  }

  bool has_streams() const override { return true; }
  void synchronize() override {
    gate().open();
    c10::cuda::device_synchronize();
  }

  std::function<void()> capture(const std::function<void()>& call) override {
    synchronize();
    // A graph whose capture failed cannot be destroyed safely, so it is owned only afterwards.
    auto* graph = new at::cuda::CUDAGraph;
    graph->capture_begin();
    try {
      call();
    } catch (...) {
      // Or the stream would refuse all later work. Ending a broken capture throws too.
      try {
        graph->capture_end();
      } catch (const c10::Error&) {
        static_cast<void>(cudaGetLastError());
      }
      throw;
    }
    graph->capture_end();
    return [owner = std::shared_ptr<at::cuda::CUDAGraph>(graph)] { owner->replay(); };
  }

 private:
  // Static, because the driver may still be waiting at it when a crashed case is cleaned up.
  static Gate& gate() {
    static Gate instance;
    return instance;
  }

  c10::DeviceIndex index_;
  std::optional<c10::cuda::CUDAStream> stream_;
  c10::DeviceIndex callers_device_ = 0;
  std::optional<c10::cuda::CUDAStream> callers_stream_;
};

}  // namespace

extern "C" Device* guardbit_open_cuda(int index) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    throw UsageError(fmt::format("no NVIDIA GPU with a working driver was found ({})",
                                 cudaGetErrorString(error)));
  }
  if (index >= count) throw UsageError("this machine has " + counted(count, "GPU"));
  load_library(own_library("kernels_cuda"));
  return new CudaDevice(static_cast<c10::DeviceIndex>(index));
}

}  // namespace guardbit::harness
