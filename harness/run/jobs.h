// Runs each device's cases on one or more workers.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/results/coverage.h"
#include "harness/run/exploring.h"
#include "harness/run/worker.h"

namespace guardbit::harness {

/// A case under one seed.
struct Task {
  const Case* c;
  std::optional<uint64_t> seed;  ///< If it is not the run's.
  std::optional<Result> result = std::nullopt;
};

/// One device's share of a run.
struct Job {
  std::string device;
  bool any_gpu = false;  ///< Whether it was asked for as "cuda", with no number.
  std::unique_ptr<Worker> worker = nullptr;
  RunSettings settings = {};
  std::vector<Case> cases = {};
  std::vector<Task> tasks = {};
  std::vector<SearchOutcome> explored = {};
};

/// What is told of each task, by one thread at a time.
struct Watcher {
  std::function<void(const Job&, const Task&)> starting;
  std::function<void(const Job&, Task&, const Worker&)> finished;
  std::function<void()> exploring;  ///< Every task has its result.
};

/// What follows the tasks. Each worker of each shard searches every kernel, with a seed of its own.
struct Exploration {
  const std::vector<Case>& cases;  ///< Of all shards.
  Shard shard;
  SearchRequest search;
};

/// Gives a result to each task that has none, and then explores, with up to `workers` at work at
/// once.
void run_jobs(std::list<Job>& jobs, size_t workers, const Watcher& watcher,
              const Exploration& exploration);

}  // namespace guardbit::harness
