#include "reference/blocks/element.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace guardbit::reference {
namespace {

using Kind = Element::Kind;

double decode(const Element& element, int code) {
  const int sign = element.code_count() / 2;
  if (element.kind == Kind::kUnsigned) return code;
  if (element.kind == Kind::kSigned) return code < sign ? code : code - 2 * sign;
  if (element.kind == Kind::kExponent) return code == 255 ? NAN : pow2(code - element.bias);

  const int magnitude = code % sign;
  const int one = 1 << element.fraction_bits;
  const int exponent = magnitude / one;
  const int fraction = magnitude % one;
  double size = std::ldexp(exponent == 0 ? fraction : one + fraction,
                           std::max(exponent, 1) - element.bias - element.fraction_bits);
  if (element.kind == Kind::kIeee && magnitude >= sign - one)
    size = fraction == 0 ? kInfinity : NAN;
  if (element.kind == Kind::kTopNan && magnitude == sign - 1) size = NAN;
  if (element.kind == Kind::kFnuz && code == sign) size = NAN;
  return code < sign ? size : -size;
}

}  // namespace

Element::Element(std::string_view name, Kind kind, int bits, int fraction_bits, int bias)
    : name(name), kind(kind), bits(bits), fraction_bits(fraction_bits), bias(bias) {
  for (int code = 0; code < code_count(); ++code) {
    values[code] = decode(*this, code);
    if (!std::isfinite(values[code])) continue;
    lowest = std::min(lowest, values[code]);
    highest = std::max(highest, values[code]);
  }
  for (int code = code_count(); code < 256; ++code) values[code] = values[code % code_count()];
}

double Element::round(double x, Ties ties, int zero_point) const {
  x = std::clamp(x, lowest - zero_point, highest - zero_point);
  const double spacing = step(x);
  const double even = Format::round_to_multiple(x, spacing);
  if (ties == Ties::kEven || 2 * std::abs(even - x) != spacing) return even;
  const bool goes_up = ties == Ties::kUp || (ties == Ties::kAway) == (x > 0);
  return std::copysign(x + (goes_up ? spacing : -spacing) / 2, x);
}

int Element::code_of(double value) const {
  if (std::isnan(value)) {
    const int last = kind == Kind::kExponent ? 255 : kind == Kind::kFnuz ? 128 : 127;
    return bits == 8 && std::isnan(values[last]) ? last : 0;
  }
  if (is_integer()) return static_cast<int>(value) & 255;
  if (kind == Kind::kExponent) return exponent_of(value) + bias;
  const int above_subnormals = std::max(exponent_of(value) + bias - 1, 0);
  const int magnitude =
      (above_subnormals << fraction_bits) + static_cast<int>(std::abs(value) / step(value));
  const bool has_sign = std::signbit(value) && (magnitude > 0 || kind != Kind::kFnuz);
  return magnitude + (has_sign ? code_count() / 2 : 0);
}

std::span<const Element> elements() {
  static const std::vector<Element> all{
      {"e2m1", Kind::kFinite, 4, 1, 1},    {"e2m3", Kind::kFinite, 6, 3, 1},
      {"e3m2", Kind::kFinite, 6, 2, 3},    {"e4m3", Kind::kTopNan, 8, 3, 7},
      {"e5m2", Kind::kIeee, 8, 2, 15},     {"e4m3fnuz", Kind::kFnuz, 8, 3, 8},
      {"e5m2fnuz", Kind::kFnuz, 8, 2, 16}, {"e8m0", Kind::kExponent, 8, 0, 127},
      {"int2", Kind::kSigned, 2},          {"int3", Kind::kSigned, 3},
      {"int4", Kind::kSigned, 4},          {"int5", Kind::kSigned, 5},
      {"int6", Kind::kSigned, 6},          {"int8", Kind::kSigned, 8},
      {"uint2", Kind::kUnsigned, 2},       {"uint3", Kind::kUnsigned, 3},
      {"uint4", Kind::kUnsigned, 4},       {"uint5", Kind::kUnsigned, 5},
      {"uint6", Kind::kUnsigned, 6},       {"uint8", Kind::kUnsigned, 8}};
  return all;
}

const Element* find_element(std::string_view name) {
  const auto found = std::ranges::find(elements(), name, &Element::name);
  return found == elements().end() ? nullptr : &*found;
}

}  // namespace guardbit::reference
