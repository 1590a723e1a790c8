#include "reference/ops/capture_copy.h"

#include <fmt/format.h>
#include <algorithm>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"

namespace guardbit::reference {

Array capture_copy(Array buffer, const Array& hidden, const std::optional<Array>& residual,
                   int64_t slot, const Format& promoted) {
  const int64_t width = hidden.dim(1);
  if (buffer.dim(1) % width != 0 || slot < 0 || slot >= buffer.dim(1) / width ||
      hidden.dim(0) > buffer.dim(0)) {
    throw std::out_of_range(fmt::format("{} rows of {} do not fit slot {} of a buffer of {} by {}",
                                        hidden.dim(0), width, slot, buffer.dim(0), buffer.dim(1)));
  }
  const Array total = residual ? round_to(promoted, add_exactly(hidden, *residual)) : hidden;
  const Array stored = round_to(buffer.evaluator->contract().working, total);
  for (int64_t row = 0; row < stored.dim(0); ++row) {
    std::ranges::copy(stored.line(row), buffer.line(row).begin() + slot * width);
  }
  return buffer;
}

}  // namespace guardbit::reference
