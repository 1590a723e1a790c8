#include "harness/ops/catalogue/block_values.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "reference/blocks/scale_rule.h"

namespace guardbit::harness {
namespace {

using reference::BlockFormat;

// Which block an element is in, and where.
struct BlockGrid {
  int64_t height;
  int64_t width;
  reference::Random random;

  uint64_t block(int64_t i, int64_t k) const { return position(i / height, k / width); }
  bool is_first(int64_t i, int64_t k) const { return i % height == 0 && k % width == 0; }
  double power(uint64_t counter, int low, int high) const {
    return reference::pow2(random.integer(counter, low, high));
  }
};

bool has_wide_scales(const BlockFormat& format) {
  if (!format.has_scales) return false;
  if (format.scale_element != nullptr) return format.scale_element->name == "e8m0";
  return format.scale_format != reference::kFloat16;
}

// Each block's first value gives it a power of two for a scale. The others lie on midpoints of the
// elements, or just beside them.
Values on_midpoints(const Recipe& r, const BlockFormat& format, const BlockGrid& grid) {
  using reference::ScaleRule;
  const double top = format.rule == ScaleRule::kSigned  ? -format.lowest()
                     : format.rule == ScaleRule::kRange ? (format.highest() - format.lowest()) / 2
                                                        : format.highest();
  return [=, working = format_of(r.dtype)](int64_t i, int64_t k) {
    const uint64_t at = position(i, k);
    const double largest = top * (format.has_scales ? grid.power(grid.block(i, k), -5, 0) : 1);
    const double sign = grid.random.fork("sign").bits(at) % 2 == 0 ? 1 : -1;
    if (grid.is_first(i, k)) return sign * largest;
    const double scale = exact_scale(format, largest);
    const double share = grid.random.fork("share").uniform(at);
    const double size = largest / scale * (k % 2 == 0 ? share : std::pow(share, 8));
    const double step = format.element->step(size);
    const double midpoint = (std::floor(size / step) + 0.5) * step * scale;
    const int64_t nudge = grid.random.fork("nudge").integer(at, -3, 3) / 3;
    return sign * std::min(midpoint + nudge * working.ulp(midpoint) *
                                          (r.dtype == DType::kFloat32 ? 64 : 1),
                           largest);
  };
}

// Largest magnitudes on both sides of where the scale rules change, and up to where they saturate.
Values near_the_top(const BlockFormat& format, const BlockGrid& grid) {
  constexpr double kStep = 0x1p-7;
  static constexpr std::array kTops{1.0,   1 + kStep,   1.25,         1.40625, 1.421875,
                                    1.5,   1.5 + kStep, 1.75 - kStep, 1.75,    1.75 + kStep,
                                    1.875, 1.9375,      2 - kStep};
  const double unit = format.has_scales ? 1 : 2 * format.highest();
  return [=](int64_t i, int64_t k) {
    const uint64_t block = grid.block(i, k);
    const double top = kTops[grid.random.fork("top").integer(block, 0, kTops.size() - 1)] *
                       grid.power(block, -2, 0) * std::min(unit, 0x1p14);
    const double share = 2 * grid.random.fork("share").uniform(position(i, k)) - 1;
    return top * (grid.is_first(i, k) ? std::copysign(1.0, share) : share);
  };
}

// As far out as the scales reach, but so that a product of two is far from float32's ends.
Values far_out(const Recipe& r, Role role, const BlockFormat* format, const BlockGrid& grid,
               Values usual) {
  const bool by_block = format == nullptr || has_wide_scales(*format);
  if (r.dtype == DType::kFloat16 ||
      (!by_block && format->tensor_scale == reference::TensorScale::kNone))
    return usual;
  const int most = role == Role::kAlone && by_block ? 105 : 36;
  return [=](int64_t i, int64_t k) {
    const uint64_t counter = by_block ? grid.block(i, role == Role::kAlone ? k : 0) : 0;
    const double far =
        reference::pow2(grid.random.fork("side").bits(counter) % 2 == 0 ? most : -most);
    return usual(i, k) * far * grid.power(counter, -4, 4);
  };
}

}  // namespace

Names decoding_families() {
  return {"normal",   "positive", "integers", "codes",   "zeros",
          "outliers", "uneven",   "tiny",     "extreme", "nonfinite"};
}

Names quantizing_families() {
  return {"normal",   "positive", "integers", "ties",    "saturated", "zeros",
          "outliers", "uneven",   "tiny",     "extreme", "nonfinite"};
}

Values block_values(const Recipe& r, std::string_view name, Role role, const BlockFormat* format,
                    int64_t width) {
  const std::string& family = r.family;
  Recipe plain = r;
  if (family != "positive" && family != "integers" && family != "nonfinite")
    plain.family = "normal";
  Values usual =
      role == Role::kRightFactor ? weights(plain, name, width) : activations(plain, name, width);
  const auto whole = [](int64_t size) { return size > 0 ? size : HostTensor::kMaxElements; };
  const BlockGrid grid{format != nullptr ? whole(format->block_rows) : 1,
                       std::min(width, format != nullptr ? whole(format->block_terms) : 32),
                       r.random.fork(name).fork("blocks")};
  if (family == "ties") return on_midpoints(r, *format, grid);
  if (family == "saturated") return near_the_top(*format, grid);
  if (family == "extreme") return far_out(r, role, format, grid, usual);
  if (family == "zeros") {
    return [=](int64_t i, int64_t k) {
      const uint64_t block = grid.block(i, k);
      return i % 5 == 2 || (block != 0 && grid.random.bits(block) % 3 == 0) ? 0 : usual(i, k);
    };
  }
  if (family == "outliers") {
    return [=](int64_t i, int64_t k) {
      const bool is_outlier =
          i % grid.height == 0 &&
          k % grid.width == grid.random.integer(grid.block(i, k), 0, grid.width - 1);
      return is_outlier ? std::copysign(64 * (std::abs(usual(i, k)) + std::abs(usual(i, k + 1))),
                                        usual(i, k))
                        : usual(i, k);
    };
  }
  if (family == "uneven") {  // Down through the subnormal scales of E4M3 and of float16.
    return [=](int64_t i, int64_t k) {
      const uint64_t block = grid.block(i, k);
      return usual(i, k) * (block == 0 ? 4 : grid.power(block, -16, 2));
    };
  }
  if (family != "tiny") return usual;
  const double factor = role == Role::kLeftFactor ? 0x1p10
                        : role == Role::kAlone    ? 0x1p-15
                                                  : 0x1p-10;
  return [=](int64_t i, int64_t k) { return usual(i, k) * factor; };
}

double tensor_scale_for(const Recipe& r, const BlockFormat& format, double largest) {
  const double room = has_wide_scales(format) || format.scale_element == nullptr
                          ? 3
                          : format.scale_element->highest;
  double scale = largest > 0 ? largest / format.highest() / (format.has_scales ? room : 1) : 1;
  if (r.family == "ties") scale = reference::pow2(reference::exponent_of(scale) + 1);
  // A scale that was calibrated on other data.
  if (r.family == "saturated") scale /= 2;
  const bool divides = format.tensor_scale == reference::TensorScale::kDivides;
  return reference::kFloat32.round(divides ? 1 / scale : scale);
}

}  // namespace guardbit::harness
