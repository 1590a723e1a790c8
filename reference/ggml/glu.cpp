#include <fmt/format.h>
#include <algorithm>
#include <stdexcept>

#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/ggml/ops.h"

namespace guardbit::reference::ggml {
namespace {

// The formula's own error, and that of its six float32 steps near 1.
constexpr double kErfError = 1.5e-7 + 6 * kUnitRoundoff;

Array clamped(Array x, double low, double high) {
  for (Tracked& element : x.data) element.value = std::clamp(element.value, low, high);
  return x;
}

Array gelu_erf(const Array& x) {
  Array y = gelu(x);
  if (!x.evaluator->contract().allows(kApproximateErf) || x.evaluator->witness()) return y;
  for (int64_t i = 0; i < y.size(); ++i) {
    const double error = std::abs(x.data[i].value) / 2 * kErfError;
    y.data[i] =
        settle({y.data[i].value, y.data[i].radius + error, y.data[i].variance + error * error / 3});
  }
  return y;
}

Array activation(std::string_view function, const Array& x, double alpha) {
  if (function == "reglu") return clamped(x, 0, kInfinity);
  if (function == "swiglu") return silu(x);
  if (function == "geglu") return gelu_tanh(x);
  if (function == "geglu_erf") return gelu_erf(x);
  if (function == "geglu_quick") return x * sigmoid(x * constant(x, 1.702));
  if (function == "swiglu_oai") return x * sigmoid(x * constant(x, alpha));
  throw std::invalid_argument(fmt::format("there is no function \"{:.100}\"", function));
}

}  // namespace

Array glu(std::string_view function, const Array& gate, const Array& up, double alpha,
          double limit) {
  const bool is_limited = function == "swiglu_oai";
  if (gate.shape != up.shape || (is_limited && !(limit >= 0)))
    throw std::invalid_argument(
        "the gate and `up` need one shape, and the limit cannot be negative");
  gate.evaluator->record("gate", gate);
  const Array x =
      could_round_to_float16("gate", is_limited ? clamped(gate, -kInfinity, limit) : gate);
  return could_round_to_float16("activation", activation(function, x, alpha)) *
         (is_limited ? clamped(up, -limit, limit) + constant(up, 1) : up);
}

}  // namespace guardbit::reference::ggml
