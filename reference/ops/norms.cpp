#include "reference/ops/norms.h"

#include <fmt/format.h>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

Array mean(const Array& x) { return sum(x) / constant(x, x.dim(-1)); }

Array normalise(const Array& x, double eps) {
  if (!(eps >= 0)) throw std::invalid_argument(fmt::format("eps is {}, below 0", eps));
  const Array mean_square = could_round("mean square", mean(could_round("squares", square(x))));
  return x *
         could_round("scale", rsqrt(could_round("mean square", mean_square + constant(x, eps))));
}

}  // namespace

Array standardise(const Array& x, double eps) {
  return normalise(could_round("centred", x - could_round("mean", mean(for_running_mean(x)))), eps);
}

Array rms_norm(const Array& x, const Array& weight, double eps) {
  return may_round("normalised", normalise(x, eps)) * weight;
}

Array layer_norm(const Array& x, const Array& weight, const Array& bias, double eps) {
  return could_round("weighted", may_round("normalised", standardise(x, eps)) * weight) + bias;
}

}  // namespace guardbit::reference
