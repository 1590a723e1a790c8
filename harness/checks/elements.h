// What the checks of values share: an element's allowed error, and words for where errors lie.
#pragma once

#include <cmath>
#include <cstdint>
#include <set>
#include <string>

#include "harness/checks/oracle.h"

namespace guardbit::harness {

/// The most standard deviations that any one error may be.
inline constexpr double kMaxZ = 8;

/// The standard deviation of an output element, its last rounding included.
[[gnu::always_inline]] inline double deviation(const reference::Tracked& x,
                                               const reference::Format& format) {
  const double size = std::abs(x.value);
  double ulp = format.ulp(size);
  // The error seldom reaches into the next binade.
  if (format.ulp(size + x.radius) != ulp) ulp = format.ulp(size + x.likely());
  const double flushed = format.may_flush && size < format.min_normal() ? size : 0;
  return std::sqrt(x.variance + ulp * ulp / 12 + flushed * flushed);
}

/// The outputs that rounding a value within `distance` of x can give.
struct Interval {
  double low;
  double high;

  Interval(const reference::Tracked& x, double distance, const reference::Format& format);
  bool contains(double output) const { return low <= output && output <= high; }
};

/// The elements of one output that fail a check.
class WrongElements {
 public:
  WrongElements(const Oracle& oracle, size_t output) : oracle_(oracle), output_(output) {}

  void add(int64_t index, double severity = 0);

  bool empty() const { return count_ == 0; }
  int64_t worst() const { return worst_; }
  const std::set<int64_t>& rows() const { return rows_; }

  /// "512 of 16384 outputs are NaN, all in token 7", for the state "NaN".
  std::string summary(std::string_view state) const;

 private:
  const Oracle& oracle_;
  size_t output_;
  int64_t count_ = 0;
  int64_t worst_ = 0;
  double severity_ = 0;
  std::set<int64_t> rows_;
};

/// Those that hold each call's own poison, and so were written by neither.
reference::Indices unwritten_elements(const HostTensor& first, const HostTensor& repeat);

/// "out[7, 3]"
std::string element_name(const Oracle& oracle, size_t output, int64_t index);

/// "\"x\" reaches 7e+04 in token 3, past float16's 65504"
std::string past_float16(const std::string& name, double size, const Op& op, int64_t row);

/// The position of an element along the first axis.
int64_t row_of(const reference::Array& array, int64_t index);

}  // namespace guardbit::harness
