#include "harness/run/lanes.h"

#include <fmt/format.h>
#include <algorithm>
#include <future>
#include <iostream>

namespace guardbit::harness {
namespace {

// Nothing, for a GPU that is absent or is not the first one's like.
std::unique_ptr<Worker> start_another(const Lane& lane) {
  const RunSettings& settings = lane.job->settings;
  try {
    auto worker = std::make_unique<Worker>(program_path(), lane.device(), settings.libraries);
    if (worker->device().fingerprint == settings.info.fingerprint) return worker;
    throw UsageError(lane.device() + " has another fingerprint than the first worker");
  } catch (const UsageError& error) {
    if (!lane.job->any_gpu) throw;
    std::cerr << fmt::format("guardbit: one job fewer, since {}\n", error.what());
    return nullptr;
  }
}

}  // namespace

std::string Lane::device() const {
  return job->any_gpu && number > 0 ? fmt::format("cuda:{}", number) : job->device;
}

void for_each_lane(std::list<Job>& jobs, size_t workers,
                   const std::function<size_t(const Job&)>& wanted,
                   const std::function<void(const Lane&)>& work) {
  std::atomic<bool> is_stopped = false;
  std::vector<Lane> lanes;
  for (Job& job : jobs) {
    const bool shares =
        job.any_gpu || job.device == "cpu" || job.device == "sim" || is_ggml_device(job.device);
    for (size_t number = 0; number < std::min(shares ? workers : 1, wanted(job)); ++number)
      lanes.push_back({&job, number, job.worker.get(), &is_stopped});
  }
  std::atomic<size_t> next = 0;
  const auto take_lanes = [&] {
    try {
      for (size_t n = next++; n < lanes.size() && !is_stopped; n = next++) {
        Lane lane = lanes[n];
        const std::unique_ptr<Worker> another = lane.number == 0 ? nullptr : start_another(lane);
        if (lane.number > 0) lane.worker = another.get();
        if (lane.worker != nullptr) work(lane);
      }
    } catch (...) {
      is_stopped = true;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  for (size_t count = std::min(workers, lanes.size()); count > 1; --count)
    others.push_back(std::async(std::launch::async, take_lanes));
  take_lanes();
  for (std::future<void>& other : others) other.get();
}

}  // namespace guardbit::harness
