// Shares the workers of a run out among its jobs.
#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "harness/run/jobs.h"

namespace guardbit::harness {

/// One worker's place in a job. Number 0 has the worker that the job came with.
struct Lane {
  Job* job;
  size_t number;
  Worker* worker = nullptr;
  const std::atomic<bool>* is_stopped = nullptr;  ///< Since another lane threw.

  std::string device() const;
};

/// Calls `work` for up to `wanted` lanes of each job, with up to `workers` at work at once, and no
/// more than one on a GPU.
void for_each_lane(std::list<Job>& jobs, size_t workers,
                   const std::function<size_t(const Job&)>& wanted,
                   const std::function<void(const Lane&)>& work);

}  // namespace guardbit::harness
