#include "harness/checks/elements.h"

#include <fmt/format.h>
#include <cmath>

#include "harness/checks/row_numbers.h"
#include "harness/probes/observation.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {

Interval::Interval(const reference::Tracked& x, double distance, const reference::Format& format)
    : low(format.round(x.value - distance)), high(format.round(x.value + distance)) {
  if (!format.may_flush) return;
  if (low > 0 && low < format.min_normal()) low = 0;
  if (high < 0 && high > -format.min_normal()) high = 0;
}

reference::Indices unwritten_elements(const HostTensor& first, const HostTensor& repeat) {
  reference::Indices unwritten;
  if (first.bytes.size() != repeat.bytes.size() || first.dtype != repeat.dtype ||
      same_bytes(first, repeat))
    return unwritten;
  const auto is_filled_with = [](std::span<const std::byte> element, uint8_t byte) {
    return std::ranges::count(element, std::byte{byte}) == std::ssize(element);
  };
  for (int64_t i = 0, count = first.size(); i < count; ++i) {
    if (is_filled_with(first.element_bytes(i), kPoison[0]) &&
        is_filled_with(repeat.element_bytes(i), kPoison[1]))
      unwritten.push_back(i);
  }
  return unwritten;
}

std::string past_float16(const std::string& name, double size, const Op& op, int64_t row) {
  return fmt::format("\"{}\" reaches {:.2g} in {} {}, past float16's {}", name, size, op.row_noun,
                     row, reference::kFloat16.max());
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
