// The limits that a kernel states, and fitting cases into them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/cases/case.h"

namespace guardbit::harness {

struct Op;

class Supports {
 public:
  /// No limits.
  Supports() = default;
  /// Reads an object whose keys are "contiguous", "layouts", "dtypes", "finite", "autocast", and
  /// the op's dimensions and generator settings.
  Supports(const Node& limits, const Op& op);

  /// The nearest size that the kernel takes: the next one up, or else its largest.
  int64_t nearest(const std::string& dimension, int64_t size) const;

  bool limits_setting(const std::string& name) const { return arguments_.contains(name); }
  bool takes_any_layout() const { return layouts_.empty(); }
  bool takes_only_finite() const { return finite_; }
  bool takes_autocast() const { return autocast_; }

  /// The cases, with sizes and settings moved into the limits, and without those that cannot be.
  std::vector<Case> fit(std::vector<Case> cases) const;

  bool takes_half_the_rows(const Case& c) const;
  /// Takes the batch invariance from the cases where half the rows are outside the limits. An
  /// invariance that no case could then try is a UsageError.
  void limit_invariances(std::vector<Case>& cases) const;

 private:
  struct SizeLimit {
    int64_t min = 0;
    int64_t max = int64_t{1} << 31;
    int64_t multiple_of = 1;
    bool power_of_two = false;
    std::vector<int64_t> only;  // Sorted; any, if empty.

    SizeLimit() = default;
    explicit SizeLimit(const Node& node);
    int64_t at_least(int64_t size) const;
    int64_t largest() const;
  };

  bool takes(const Case& c) const;
  /// The bundled cases name no block format, and are for all that the kernel takes.
  std::vector<Case> in_each_format(std::vector<Case> cases) const;

  Names layouts_;
  Names dtypes_;
  bool finite_ = false;
  bool autocast_ = true;
  std::map<std::string, SizeLimit> sizes_;
  std::map<std::string, std::vector<Json>> arguments_;
};

/// Changed cases under their new ids, without those that have become the same as an earlier one.
std::vector<Case> renamed(std::vector<Case> cases);

/// Only the cases of these working dtypes; all, if none is given.
std::vector<Case> keep_dtypes(std::vector<Case> cases, const Names& dtypes);

/// The cases as they apply to a kernel that they were not written for: without what only their own
/// kernel promises, or is known to get wrong.
std::vector<Case> for_user_kernel(std::vector<Case> cases, const std::string& kernel);

/// Whether it is a bundled case of one of PyTorch's own ops.
bool runs_pytorchs_kernel(const Case& c);

/// Whether the case is among those that came with guardbit.
bool is_bundled(const Case& c);

}  // namespace guardbit::harness
