// Binary floating-point formats, and rounding to them from float64 in one step.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

namespace guardbit::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// 2^exponent, for exponents in float64's normal range.
constexpr double pow2(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

/// floor(log2 |x|); -1023 for zero.
constexpr int exponent_of(double x) {
  return static_cast<int>((std::bit_cast<uint64_t>(x) >> 52) & 0x7FF) - 1023;
}

struct Format {
  std::string_view name;
  int precision;     ///< Significant bits, the hidden one included.
  int min_exponent;  ///< Of the smallest normal number.
  int max_exponent;
  bool may_flush;  ///< Whether a kernel may turn its subnormals into zero.
  /// Without one, the last code of the top binade is NaN, and an overflow gives NaN or max().
  bool has_infinity = true;

  constexpr bool operator==(const Format&) const = default;
  constexpr double min_normal() const { return pow2(min_exponent); }
  constexpr double max() const {
    return (2 - pow2((has_infinity ? 1 : 2) - precision)) * pow2(max_exponent);
  }

  /// The spacing of the format's numbers at x, as if the exponent had no upper limit.
  constexpr double ulp(double x) const {
    return pow2(std::max(exponent_of(x), min_exponent) - precision + 1);
  }

  /// Rounds to nearest, ties to even, as if the exponent had no upper limit.
  double round_precision(double x) const {
    return precision == std::numeric_limits<double>::digits ? x : round_to_multiple(x, ulp(x));
  }

  /// Rounds to nearest, ties to even, overflowing to infinity.
  double round(double x) const {
    const double rounded = round_precision(x);
    return std::abs(rounded) > max() ? std::copysign(kInfinity, x) : rounded;
  }

  /// The nearest multiple of a power of two, ties to even.
  static double round_to_multiple(double x, double step) {
    // Beside this constant float64's own spacing is 1, so the addition does the rounding.
    constexpr double kShift = 0x1.8p52;
    return std::copysign(((x / step + kShift) - kShift) * step, x);
  }
};

/// Its subnormals, and the binades whose ulp is one, are far below any number that is judged.
inline constexpr Format kFloat64{"float64", 53, -400, 1023, false};
inline constexpr Format kFloat32{"float32", 24, -126, 127, true};
inline constexpr Format kTensorFloat32{"tf32", 11, -126, 127, true};
inline constexpr Format kBFloat16{"bfloat16", 8, -126, 127, true};
inline constexpr Format kFloat16{"float16", 11, -14, 15, false};
inline constexpr Format kFloat8E4M3{"float8_e4m3fn", 4, -6, 8, false, /*has_infinity=*/false};
inline constexpr Format kFloat8E5M2{"float8_e5m2", 3, -14, 15, false};

/// The largest relative error of one float32 rounding.
inline constexpr double kUnitRoundoff = 0x1p-24;

}  // namespace guardbit::reference
