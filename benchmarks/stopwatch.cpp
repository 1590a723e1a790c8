#include "benchmarks/stopwatch.h"

#include <ATen/Parallel.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>

namespace guardbit::bench {
namespace {

// The share of a sample's time that its threads may, between them, have waited for a core.
constexpr double kHarmlessWait = 0.05;

// The seconds that this process's threads have been ready to run without a core. Only Linux says.
double seconds_kept_waiting() {
  double nanoseconds = 0;
  std::error_code absent;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", absent)) {
    int64_t running = 0;
    int64_t waiting = 0;
    std::ifstream(thread.path() / "schedstat") >> running >> waiting;
    nanoseconds += waiting;
  }
  return nanoseconds / 1e9;
}

// The mean time to read a cache line that one of the threads has just written.
double handover_seconds() {
  if (at::get_num_threads() == 1 || at::in_parallel_region()) return 0;
  constexpr int64_t kLines = 256;
  struct alignas(128) Line {
    volatile int64_t next;
  };
  static std::array<Line, kLines> lines;
  // One cycle through all the lines, in which each read has to wait for the one before.
  at::parallel_for(0, kLines, 1, [](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) lines[i].next = (101 * i + 1) % kLines;
  });
  const auto start = std::chrono::steady_clock::now();
  for (int64_t n = 0, i = 0; n < kLines; ++n) i = lines[i].next;
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kLines;
}

Sample time_on_host(const std::function<void()>& work) {
  const double waited = seconds_kept_waiting();
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return {time.count(), seconds_kept_waiting() - waited > kHarmlessWait * time.count(),
          handover_seconds()};
}

// LibTorch has renamed it since 2.11.
template <typename Flag = c10::EventFlag>
constexpr Flag timing_flag() {
  if constexpr (requires { Flag::TIMING; }) {
    return Flag::TIMING;
  } else {
    return Flag::BACKEND_DEFAULT;
  }
}

// prepare() holds the stream still until synchronize(), so all of the work is queued before any
// of it starts, and the time that the host takes to launch it does not count.
Sample time_on_device(harness::Device& device, const std::function<void()>& work) {
  const c10::DeviceType type = device.torch_device().type();
  c10::Event start(type, timing_flag());
  c10::Event stop(type, timing_flag());
  device.prepare();
  const c10::Stream stream = c10::impl::VirtualGuardImpl(type).getStream(device.torch_device());
  start.record(stream);
  work();
  stop.record(stream);
  device.synchronize();
  stop.synchronize();
  return {start.elapsedTime(stop) / 1e3};
}

}  // namespace

Sample take_sample(harness::Device& device, int calls, const std::function<void()>& call) {
  const auto work = [&] {
    for (int i = 0; i < calls; ++i) call();
  };
  Sample sample =
      device.torch_device().is_cpu() ? time_on_host(work) : time_on_device(device, work);
  sample.seconds /= calls;
  return sample;
}

}  // namespace guardbit::bench
