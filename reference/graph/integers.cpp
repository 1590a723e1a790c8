#include "reference/graph/integers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <stdexcept>

#include "reference/evaluator.h"
#include "reference/graph/decisions.h"
#include "reference/product/operand.h"

namespace guardbit::reference {
namespace {

__extension__ using Wide = __int128;

constexpr double kLargestExact = 0x1p53;

struct IntegerRange {
  int64_t low;
  int64_t high;
};

// Nothing, if float64 cannot hold all that the element may be.
std::optional<IntegerRange> range_of(const Tracked& x) {
  if (!(std::abs(x.value) + x.radius < kLargestExact)) return std::nullopt;
  return IntegerRange{std::llround(std::ceil(x.value - x.radius)),
                      std::llround(std::floor(x.value + x.radius))};
}

// All bits from the highest that differs within a range.
int64_t open_bits(IntegerRange range) {
  const auto differing = static_cast<uint64_t>(range.low ^ range.high);
  return differing == 0 ? 0 : static_cast<int64_t>(~uint64_t{0} >> std::countl_zero(differing));
}

struct IntegerOp {
  Wide (*apply)(Wide a, Wide b);
  enum { kMonotonic, kDivision, kShift, kBitwise } kind;
};

const IntegerOp& find_integer_op(std::string_view name) {
  static const std::map<std::string_view, IntegerOp> all{
      {"add", {[](Wide a, Wide b) { return a + b; }, IntegerOp::kMonotonic}},
      {"mul", {[](Wide a, Wide b) { return a * b; }, IntegerOp::kMonotonic}},
      {"trunc_div", {[](Wide a, Wide b) { return a / b; }, IntegerOp::kDivision}},
      {"floor_div",
       {[](Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); },
        IntegerOp::kDivision}},
      {"shift_left", {[](Wide a, Wide b) { return a * (Wide{1} << b); }, IntegerOp::kShift}},
      {"shift_right", {[](Wide a, Wide b) { return a >> b; }, IntegerOp::kShift}},
      {"and", {[](Wide a, Wide b) { return a & b; }, IntegerOp::kBitwise}},
      {"or", {[](Wide a, Wide b) { return a | b; }, IntegerOp::kBitwise}},
      {"xor", {[](Wide a, Wide b) { return a ^ b; }, IntegerOp::kBitwise}}};
  const auto found = all.find(name);
  if (found == all.end()) throw std::invalid_argument("an integer op is unknown");
  return found->second;
}

bool is_defined(const IntegerOp& op, IntegerType type, IntegerRange a, IntegerRange b) {
  if (op.kind == IntegerOp::kDivision) return b.low > 0 || b.high < 0;
  if (op.kind == IntegerOp::kShift) return b.low >= 0 && b.high < type.bits;
  return op.kind != IntegerOp::kBitwise || (open_bits(a) >= 0 && open_bits(b) >= 0);
}

// The least and the greatest result, before it wraps.
std::pair<Wide, Wide> extremes(const IntegerOp& op, IntegerRange a, IntegerRange b) {
  if (op.kind != IntegerOp::kBitwise) {
    return std::minmax({op.apply(a.low, b.low), op.apply(a.low, b.high), op.apply(a.high, b.low),
                        op.apply(a.high, b.high)});
  }
  // Each bit of the result follows from the operands' bits in its own place.
  Wide always = -1;
  Wide ever = 0;
  for (const int64_t x : {a.low & ~open_bits(a), a.low | open_bits(a)}) {
    for (const int64_t y : {b.low & ~open_bits(b), b.low | open_bits(b)}) {
      always &= op.apply(x, y);
      ever |= op.apply(x, y);
    }
  }
  return {always, ever};
}

// Sound kernels choose among these values as their roundings fall, so they are not scored.
Tracked between(double value, double low, double high, bool may_differ) {
  const double radius = std::max(high - value, value - low);
  return {value, radius, radius > 0 && may_differ ? kInfinity : 0};
}

Tracked combine_integers(const IntegerOp& op, IntegerType type, const Tracked& x,
                         const Tracked& y) {
  const auto wrapped = [&](Wide n) {
    return ((n - type.lowest) & ((Wide{1} << type.bits) - 1)) + type.lowest;
  };
  const std::array own{range_of({std::round(x.value)}), range_of({std::round(y.value)})};
  if (!own[0] || !own[1] || !is_defined(op, type, *own[0], *own[1])) return unknown({});
  const auto value = static_cast<double>(wrapped(op.apply(own[0]->low, own[1]->low)));
  const std::optional<IntegerRange> a = range_of(x);
  const std::optional<IntegerRange> b = range_of(y);
  if (!a || !b || !is_defined(op, type, *a, *b) || std::abs(value) >= kLargestExact)
    return unknown({value});
  const auto [low, high] = extremes(op, *a, *b);
  if (wrapped(high) - wrapped(low) != high - low) return unknown({value});
  return between(value, static_cast<double>(wrapped(low)), static_cast<double>(wrapped(high)),
                 x.variance + y.variance > 0);
}

// The codes of a format's numbers, which count its magnitudes from zero.
class Codes {
 public:
  explicit Codes(const Format& format) : format_(format), binade_(pow2(format.precision - 1)) {
    if (format.precision > kFloat32.precision)
      throw std::invalid_argument("the bits of a float64 are not covered");
  }

  double sign() const { return binade_ * 2 * (2 - format_.min_exponent); }

  double of_size(double size) const {
    if (size > format_.max()) return of_size(format_.max()) + 1;
    const int exponent = std::max(exponent_of(size), format_.min_exponent);
    return (exponent - format_.min_exponent) * binade_ + size / format_.ulp(size);
  }

  double size_of(double code) const {
    const double beyond = code - of_size(format_.max());
    if (beyond > 0) return beyond == 1 && format_.has_infinity ? kInfinity : NAN;
    const int steps = std::max(static_cast<int>(code / binade_) - 1, 0);
    return (code - steps * binade_) * format_.ulp(0) * pow2(steps);
  }

 private:
  Format format_;
  double binade_;
};

}  // namespace

Array integer_op(std::string_view op, IntegerType type, const Array& a, const Array& b) {
  if (type.bits < 1 || type.bits > 64) throw std::invalid_argument("an integer type is unknown");
  const IntegerOp& found = find_integer_op(op);
  const Shape shape = broadcast_shape(a.shape, b.shape);
  Array out = expand(a, shape);
  out.evaluator->work += 40 * out.size();
  std::ranges::transform(
      out.data, expand(b, shape).data, out.data.begin(),
      [&](const Tracked& x, const Tracked& y) { return combine_integers(found, type, x, y); });
  return out;
}

Array to_bits(const Format& format, const Array& x) {
  const Codes codes(format);
  Array out = must_round(format, x);
  for (Tracked& element : out.data) {
    const double size = std::abs(element.value);
    const double sign = std::signbit(element.value) ? codes.sign() : 0;
    const auto code = [&](double at) { return sign + codes.of_size(format.round(at)); };
    // A NaN has many codes, and an overflow saturates in some kernels where there is no infinity.
    if (std::isnan(size) || (std::isinf(size) && !format.has_infinity)) {
      element = unknown({codes.sign() - 1});
    } else if (element.radius > size) {
      element = unknown({code(size)});
    } else {
      element = between(code(size), code(size - element.radius), code(size + element.radius),
                        element.variance > 0);
    }
  }
  return out;
}

Array from_bits(const Format& format, Array codes) {
  const Codes table(format);
  for (Tracked& element : codes.data) {
    if (std::isnan(element.value) || element.value < 0 || element.value >= 2 * table.sign())
      throw std::out_of_range("a code is outside its format");
    const double sign = element.value < table.sign() ? 1 : -1;
    const double code = std::fmod(element.value, table.sign());
    const double size = table.size_of(code);
    if (element.radius == 0) {
      element = codes.evaluator->witness() ? Tracked{sign * size} : as_read(sign * size);
    } else if (element.radius > code || !std::isfinite(table.size_of(code + element.radius))) {
      element = unknown({sign * size});
    } else {
      element = between(size, table.size_of(code - element.radius),
                        table.size_of(code + element.radius), element.variance > 0);
      element.value *= sign;
    }
  }
  return codes;
}

}  // namespace guardbit::reference
