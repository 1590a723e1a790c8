#include "harness/run/jobs.h"

#include <fmt/format.h>
#include <algorithm>
#include <future>
#include <iostream>
#include <map>
#include <mutex>
#include <ranges>

#include "harness/verdict/looser.h"

namespace guardbit::harness {
namespace {

// One worker's place in a job. Number 0 has the worker that the job came with.
struct Lane {
  Job* job;
  size_t number;

  std::string device() const {
    return job->any_gpu && number > 0 ? fmt::format("cuda:{}", number) : job->device;
  }
};

class Pool {
 public:
  Pool(std::list<Job>& jobs, size_t workers, const Watcher& watcher) : watcher_(watcher) {
    for (Job& job : jobs) {
      for (Task& task : job.tasks | std::views::reverse) {
        if (!task.result) waiting_[&job].push_back(&task);
      }
      const bool shares = job.any_gpu || job.device == "cpu" || job.device == "sim";
      const size_t count = std::min(shares ? workers : 1, waiting_[&job].size());
      for (size_t number = 0; number < count; ++number) lanes_.push_back({&job, number});
    }
    std::ranges::reverse(lanes_);
  }

  size_t lanes() const { return lanes_.size(); }

  void work() {
    try {
      while (const std::optional<Lane> lane = take(lanes_)) drain(*lane);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      stopped_ = true;
      throw;
    }
  }

 private:
  template <typename T>
  std::optional<T> take(std::vector<T>& stack) {
    const std::lock_guard lock(mutex_);
    if (stopped_ || stack.empty()) return std::nullopt;
    const T top = stack.back();
    stack.pop_back();
    return top;
  }

  // Nothing, for a GPU that is absent or is not the first one's like.
  std::unique_ptr<Worker> start_another(const Lane& lane) {
    const RunSettings& settings = lane.job->settings;
    try {
      auto worker = std::make_unique<Worker>(program_path(), lane.device(), settings.libraries);
      if (worker->device().fingerprint == settings.info.fingerprint) return worker;
      throw UsageError(lane.device() + " has another fingerprint than the first worker");
    } catch (const UsageError& error) {
      if (!lane.job->any_gpu) throw;
      const std::lock_guard lock(mutex_);
      std::cerr << "guardbit: one job fewer, since " << error.what() << '\n';
      return nullptr;
    }
  }

  void drain(const Lane& lane) {
    const Job& job = *lane.job;
    const std::unique_ptr<Worker> another = lane.number == 0 ? nullptr : start_another(lane);
    Worker* const worker = lane.number == 0 ? job.worker.get() : another.get();
    if (worker == nullptr) return;
    std::map<uint64_t, Runner> runners;  // By seed.
    while (const std::optional<Task*> next = take(waiting_.at(&job))) {
      Task& task = **next;
      RunSettings settings = job.settings;
      const uint64_t seed = settings.seed = task.seed.value_or(settings.seed);
      const Invoker invoke = [worker, seed](const Case& c) { return worker->run(c, seed); };
      Runner& runner = runners.try_emplace(seed, invoke, settings, job.cases).first->second;

      std::unique_lock lock(mutex_);
      watcher_.starting(job, task);
      lock.unlock();
      task.result = runner.run(*task.c);
      task.result->seed = task.seed;
      if (task.result->status < Status::kNew && lane.device() != job.device)
        task.result->notes.push_back("it ran on " + lane.device());
      lock.lock();
      watcher_.finished(job, task, *worker);
    }
  }

  const Watcher& watcher_;
  std::mutex mutex_;
  std::vector<Lane> lanes_;
  std::map<const Job*, std::vector<Task*>> waiting_;
  bool stopped_ = false;
};

void name_looser_contracts(Job& job) {
  std::map<uint64_t, std::vector<Failed>> failures;  // By seed.
  for (Task& task : job.tasks) {
    if (task.result->status == Status::kWrong)
      failures[task.seed.value_or(job.settings.seed)].push_back({task.c, &*task.result});
  }
  for (const auto& [seed, failed] : failures) {
    name_looser_contracts(
        failed, job.settings.info, [&](const Case& c) { return job.worker->run(c, seed); },
        *job.settings.time);
  }
}

}  // namespace

void run_jobs(std::list<Job>& jobs, size_t workers, const Watcher& watcher) {
  Pool pool(jobs, workers, watcher);
  std::vector<std::future<void>> others;
  for (size_t count = std::min(workers, pool.lanes()); count > 1; --count)
    others.push_back(std::async(std::launch::async, [&pool] { pool.work(); }));
  pool.work();
  for (std::future<void>& other : others) other.get();
  for (Job& job : jobs) name_looser_contracts(job);
}

}  // namespace guardbit::harness
