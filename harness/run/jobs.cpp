#include "harness/run/jobs.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>

#include "harness/run/lanes.h"
#include "harness/verdict/looser.h"

namespace guardbit::harness {
namespace {

// Apart by more than there can be workers.
constexpr uint64_t kSeedsOfAShard = 1000;

void name_looser_contracts(Job& job) {
  std::map<uint64_t, std::vector<Failed>> failures;  // By seed.
  for (Task& task : job.tasks) {
    if (task.result->status == Status::kWrong)
      failures[task.seed.value_or(job.settings.seed)].push_back({task.c, &*task.result});
  }
  for (SearchOutcome& outcome : job.explored) {
    if (outcome.failure)
      failures[job.settings.seed].push_back({&outcome.failure->first, &outcome.failure->second});
  }
  for (const auto& [seed, failed] : failures) {
    name_looser_contracts(
        failed, job.settings.info, [&](const Case& c) { return job.worker->run(c, seed); },
        *job.settings.time);
  }
}

void run_tasks(std::list<Job>& jobs, size_t workers, const Watcher& watcher) {
  std::mutex mutex;
  std::map<const Job*, std::vector<Task*>> waiting;
  for (Job& job : jobs) {
    for (Task& task : job.tasks | std::views::reverse) {
      if (!task.result) waiting[&job].push_back(&task);
    }
  }
  const auto drain = [&](const Lane& lane) {
    const Job& job = *lane.job;
    std::map<uint64_t, Runner> runners;  // By seed.
    for (std::unique_lock lock(mutex); !*lane.is_stopped && !waiting[&job].empty();) {
      Task& task = *waiting[&job].back();
      waiting[&job].pop_back();
      watcher.starting(job, task);
      lock.unlock();
      RunSettings settings = job.settings;
      const uint64_t seed = settings.seed = task.seed.value_or(settings.seed);
      const Invoker invoke = [&lane, seed](const Case& c) { return lane.worker->run(c, seed); };
      task.result =
          runners.try_emplace(seed, invoke, settings, job.cases).first->second.run(*task.c);
      task.result->seed = task.seed;
      if (task.result->status < Status::kNew && lane.device() != job.device)
        task.result->notes.push_back("it ran on " + lane.device());
      lock.lock();
      watcher.finished(job, task, *lane.worker);
    }
  };
  for_each_lane(jobs, workers, [&](const Job& job) { return waiting[&job].size(); }, drain);
}

// A declared kernel is swept as `verify` would, once in all the shards.
std::vector<Listed> to_explore(const Job& job, const Exploration& asked, bool sweeps) {
  std::vector<Case> cases;
  std::ranges::copy_if(asked.cases, std::back_inserter(cases), [&](const Case& c) {
    return c.runs_on(job.settings.info.kind) && (c.tier == "quick" || c.own_op);
  });
  std::vector<const Result*> results;
  results.reserve(job.tasks.size());
  for (const Task& task : job.tasks) results.push_back(&*task.result);
  std::vector<Listed> kernels = still_passing(cases, results);
  for (Listed& listed : kernels) {
    const Case& first = listed.cases[0];
    listed.is_swept = sweeps && first.own_op && first.given && asked.shard.holds(first.id);
    listed.work *= static_cast<int64_t>(asked.shard.count);
  }
  std::erase_if(kernels, [&](const Listed& k) { return !k.is_swept && !asked.search.is_wanted(); });
  return kernels;
}

void explore_jobs(std::list<Job>& jobs, size_t workers, const Exploration& asked) {
  std::mutex mutex;
  const auto wanted = [&](const Job&) { return asked.search.is_wanted() ? workers : 1; };
  for_each_lane(jobs, workers, wanted, [&](const Lane& lane) {
    Job& job = *lane.job;
    const uint64_t seed = job.settings.seed;
    Runner runner([&](const Case& c) { return lane.worker->run(c, seed); }, job.settings, {});
    for (const Task& task : job.tasks) runner.remember(*task.c, *task.result);
    SearchRequest request = asked.search;
    request.seed += kSeedsOfAShard * (asked.shard.index - 1) + lane.number;
    request.proceed = [&](const SearchRecord& record) {
      const std::lock_guard lock(mutex);
      return asked.search.proceed(record) && !*lane.is_stopped;
    };
    std::vector<SearchOutcome> outcomes =
        explore(runner, to_explore(job, asked, lane.number == 0), seed, request);
    const std::lock_guard lock(mutex);
    std::ranges::move(outcomes, std::back_inserter(job.explored));
  });
  for (Job& job : jobs)
    std::ranges::stable_sort(job.explored, {},
                             [](const SearchOutcome& o) { return o.record.seed; });
}

}  // namespace

void run_jobs(std::list<Job>& jobs, size_t workers, const Watcher& watcher,
              const Exploration& exploration) {
  run_tasks(jobs, workers, watcher);
  watcher.exploring();
  explore_jobs(jobs, workers, exploration);
  for (Job& job : jobs) name_looser_contracts(job);
}

}  // namespace guardbit::harness
