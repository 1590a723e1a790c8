#include "harness/checks/elements.h"

#include <fmt/format.h>
#include <cmath>

#include "harness/checks/row_numbers.h"

namespace guardbit::harness {

double deviation(const reference::Tracked& x, const reference::Format& format) {
  const double size = std::abs(x.value);
  const double ulp = format.ulp(size + x.likely());
  const double flushed = format.may_flush && size < format.min_normal() ? size : 0;
  return std::sqrt(x.variance + ulp * ulp / 12 + flushed * flushed);
}

Interval::Interval(const reference::Tracked& x, double distance, const reference::Format& format)
    : low(format.round(x.value - distance)), high(format.round(x.value + distance)) {
  if (!format.may_flush) return;
  if (low > 0 && low < format.min_normal()) low = 0;
  if (high < 0 && high > -format.min_normal()) high = 0;
}

int64_t row_of(const reference::Array& array, int64_t index) {
  return index / (array.size() / array.dim(0));
}

void WrongElements::add(int64_t index, double severity) {
  if (count_++ == 0 || severity > severity_) {
    worst_ = index;
    severity_ = severity;
  }
  rows_.insert(rows_.end(), row_of(oracle_.outputs()[output_], index));
}

std::string WrongElements::summary(std::string_view state) const {
  const Op& op = oracle_.op();
  const reference::Array& array = oracle_.outputs()[output_];
  std::string text = fmt::format(
      "{} of {} {}{} {} {}", count_, array.size(), SampledRows::in_force() ? "sampled " : "",
      op.outputs.size() == 1 ? "outputs" : "elements of " + op.outputs[output_].name,
      count_ == 1 ? "is" : "are", state);
  if (count_ == 1 || array.shape.size() == 1 || std::ssize(rows_) == array.dim(0)) return text;
  if (rows_.size() == 1)
    return text +
           fmt::format(", all in {} {}", op.row_noun, SampledRows::number_of(*rows_.begin()));
  return text + fmt::format(", in {} of {}", rows_.size(), counted(array.dim(0), op.row_noun));
}

std::string element_name(const Oracle& oracle, size_t output, int64_t index) {
  Shape coordinates = oracle.outputs()[output].shape;
  for (auto axis = coordinates.rbegin(); axis != coordinates.rend(); ++axis) {
    const int64_t size = *axis;
    *axis = index % size;
    index /= size;
  }
  if (!coordinates.empty()) coordinates[0] = SampledRows::number_of(coordinates[0]);
  return oracle.op().outputs[output].name + to_string(coordinates);
}

}  // namespace guardbit::harness
