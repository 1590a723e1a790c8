#include "reference/blocks/scale_rule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace guardbit::reference {
namespace {

double power_below(double x) { return x > 0 ? pow2(std::max(exponent_of(x), -1000)) : 0; }
double power_above(double x) { return power_below(x) < x ? 2 * power_below(x) : x; }

double by_rule(const BlockFormat& format, double a) {
  const double top = power_below(format.highest());
  switch (format.rule) {
    case ScaleRule::kFloor:
      return power_below(a) / top;
    case ScaleRule::kCeil:
      return power_above(a) / top;
    case ScaleRule::kEven:
      return power_below(a + power_below(a) * format.element->step(top) / top / 2) / top;
    case ScaleRule::kRCeil:
      return power_above(a / format.highest());
    case ScaleRule::kNearest:
      return power_below(a * std::numbers::sqrt2) / top;
    case ScaleRule::kRange:
      return 2 * a / (format.highest() - format.lowest());
    case ScaleRule::kSigned:
      return a / -format.lowest();
    default:
      return a / format.highest();
  }
}

}  // namespace

double exact_scale(const BlockFormat& format, double magnitude) {
  return format.has_scales ? std::max(by_rule(format, magnitude), format.least_scale) : 1;
}

double stored_scale(const BlockFormat& format, const Format& working, double scale) {
  const Element* const element = format.scale_element;
  if (element == nullptr) return format.scale_format.value_or(working).round(scale);
  if (element->kind != Element::Kind::kExponent) return element->round(scale, Ties::kEven);
  return std::clamp(power_above(scale), element->values[0], element->highest);
}

}  // namespace guardbit::reference
