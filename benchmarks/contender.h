// An implementation that is ready to be timed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/machine.h"
#include "benchmarks/statistics.h"
#include "benchmarks/workloads.h"

namespace guardbit::bench {

/// It has copies of the inputs of its own, and takes them in turn, so that none is in the cache.
class Contender {
 public:
  /// Makes the first calls, which may throw. One call touches `share_touched` of the inputs.
  Contender(Implementation implementation, const harness::Op& op, const harness::Inputs& inputs,
            double share_touched, const Machine& machine);

  void take_turn();
  /// Adds a steady sample: one on inputs that it has just read. Call it on one thread.
  void take_steady_turn();
  const std::vector<Sample>& steady_samples() const { return steady_samples_; }

  const std::string& name() const { return implementation_.name; }
  const std::vector<Sample>& samples() const { return samples_; }
  std::optional<int64_t> peak_bytes() const { return peak_bytes_; }
  /// What one call reads and writes, at the least.
  double bytes_moved() const { return bytes_moved_; }
  /// Whether the copies are too few, or too large, to leave the cache behind.
  bool fits_in_cache() const { return fits_in_cache_; }

  /// The results of the first call. They are given up, since they may be large.
  Results take_results() { return std::move(results_); }

 private:
  Results call();
  Sample sample();
  void choose_calls_per_sample();

  Implementation implementation_;
  harness::Device& device_;
  std::vector<Operands> copies_;
  size_t next_copy_ = 0;
  int calls_per_sample_ = 1;
  bool is_long_ = false;
  std::vector<Sample> samples_;
  std::vector<Sample> steady_samples_;
  Results results_;
  std::optional<int64_t> peak_bytes_;
  double bytes_moved_ = 0;
  bool fits_in_cache_ = false;
};

}  // namespace guardbit::bench
