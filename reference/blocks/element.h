// Numbers of up to 8 bits: the elements of block formats, and some of their scales.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "reference/format.h"

namespace guardbit::reference {

/// Where a value halfway between two elements goes.
enum class Ties { kEven, kAway, kTowardZero, kUp };

struct Element {
  enum class Kind {
    kSigned,    ///< Two's complement.
    kUnsigned,  ///< An integer from 0.
    kFinite,    ///< Floating-point, and every code is a number.
    kIeee,      ///< The top exponent holds the infinities and NaNs.
    kTopNan,    ///< The last code of each sign is NaN.
    kFnuz,      ///< The code of -0 is the only NaN.
    kExponent   ///< A power of two with no sign and no zero. The last code is NaN.
  };

  Element(std::string_view name, Kind kind, int bits, int fraction_bits = 0, int bias = 0);

  std::string_view name;
  Kind kind;
  int bits;
  int fraction_bits;
  int bias;
  std::array<double, 256> values{};  ///< By byte. Bits above the code's are ignored.
  double lowest = 0;                 ///< Of the finite values, as is `highest`.
  double highest = 0;

  bool is_integer() const { return kind == Kind::kSigned || kind == Kind::kUnsigned; }
  bool is_fp8() const { return bits == 8 && !is_integer(); }
  int code_count() const { return 1 << bits; }

  /// The spacing of the values at x.
  double step(double x) const {
    return is_integer() ? 1 : pow2(std::max(exponent_of(x), 1 - bias) - fraction_bits);
  }
  /// The nearest value less the zero point, or the end of the range that x is past. Not for
  /// kExponent.
  double round(double x, Ties ties, int zero_point = 0) const;
  /// The code of one of its finite values, or of NaN. That is 0 if it has none. A negative
  /// integer's sign fills the byte.
  int code_of(double value) const;
};

std::span<const Element> elements();
/// Null if there is none of this name.
const Element* find_element(std::string_view name);

}  // namespace guardbit::reference
