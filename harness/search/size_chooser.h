// Chooses sizes that are likely to reach a kernel's thresholds, and are cheap to judge.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/ops/choices.h"
#include "harness/search/trials.h"

namespace guardbit::harness {

class SizeChooser {
 public:
  /// Runs a few cases, to learn how the cost grows with each size. It chooses none that would take
  /// more than about `most_work`.
  SizeChooser(const Domain& domain, Choices& choices, Trials& trials, double most_work);

  /// One or two sizes may be large, and the others are then small.
  Sizes any();
  /// With one size changed. Returns its name, or nothing if none can be afforded.
  std::optional<std::string> change_one(Sizes& sizes);
  /// A number that one of the kernel's thresholds may lie at.
  void add_candidate(double number);

  /// The nearest size that the kernel and the reference take.
  int64_t fitted(const std::string& name, int64_t size) const;
  bool is_cheap(const Sizes& sizes) const { return cost(sizes) <= usual_work_; }

 private:
  // With the other sizes as they were, the cost is about `factor` times this size to the `power`.
  struct Growth {
    double factor = 0;
    int power = 2;
    Sizes sizes = {};  // At which that was measured.
  };

  std::optional<Growth> measure(const std::string& name, Sizes others, Trials& trials);
  double product(const Sizes& sizes) const;
  double cost(const Sizes& sizes) const;
  bool is_taken(const Sizes& sizes);
  Sizes all_of(int64_t size) const;
  int64_t one_size();

  const Domain& domain_;
  Choices& choices_;
  Names names_;
  std::map<std::string, Growth> growth_;
  double work_of_one_ = INFINITY;  // For each unit of the product of all sizes.
  double usual_work_;
  double most_work_;
  std::vector<int64_t> candidates_;
};

}  // namespace guardbit::harness
