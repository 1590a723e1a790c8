// Known mistakes in route, expert_matmul and moe_ffn.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include <numbers>
#include "harness/causes/exponentials.h"
#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

Explanation route_signs(Analysis& analysis) {
  const HostTensor& logits = analysis.inputs.tensors.at("logits");
  const int64_t experts = logits.shape[1];
  const auto is_tied = [&](const Output& output, int64_t i) {
    const auto logit = [&](double id) {
      return logits.at(output.row_of(i) * experts + static_cast<int64_t>(id));
    };
    const double id = output.got[i];
    return &output == analysis.outputs.data() && id >= 0 && id < experts &&
           logit(id) == logit(output.right.data[i].value);
  };
  if (analysis.all_wrong(is_tied))
    return Cause{"tie rule", "among experts with equal logits, the lower id does not come first"};
  return test_exponentials(
      analysis, 1, [](const Operands& in) { return Arrays{in["logits"]}; }, "logits");
}

Hypotheses route_mistakes(const Analysis& analysis) {
  Hypotheses hypotheses;
  const int64_t experts = analysis.inputs.tensors.at("logits").shape[1];
  for (const int64_t length : padded_lengths(experts)) {
    const Formula padded = [=, &op = analysis.op](const Operands& in) {
      Arrays results = op.reference(in);
      const Array total = sum(exp(in["logits"]));
      results[1] = results[1] * (total / (total + constant(total, length - experts)));
      return results;
    };
    hypotheses.push_back(
        {{"padding counted",
          fmt::format("the zeros that pad E from {} to {} are counted", experts, length)},
         {.formula = padded}});
  }
  return hypotheses;
}

// The whole call is needed to tell which slots come after an expert's first few.
Explanation limited_capacity(Analysis& analysis) {
  const HostTensor& ids = analysis.inputs.tensors.at("ids");
  std::map<double, int64_t> counts;
  Indices ranks;
  for (const double id : ids.values()) ranks.push_back(id < 0 ? 0 : counts[id]++);
  if (analysis.is_diffuse()) return std::nullopt;
  const int64_t slots = ids.shape[1];
  const int64_t first = analysis.outputs[0].row_of(analysis.outputs[0].wrong[0]) * slots;
  const int64_t rank = std::ranges::max(std::span(ranks).subspan(first, slots));
  const auto capacity = static_cast<int64_t>(std::bit_floor<uint64_t>(rank));
  if (capacity < 16 || rank >= capacity + slots) return std::nullopt;

  const std::optional<Arrays> prediction =
      analysis.predict(analysis.inputs, {[&](Inputs& inputs) {
                         inputs.tensors["ids"] =
                             HostTensor::generate(ids.dtype, ids.shape, [&](int64_t t, int64_t u) {
                               return ranks[t * slots + u] < capacity ? ids.at(t * slots + u) : -1;
                             });
                       }});
  const int64_t dropped = std::ranges::count_if(ranks, [&](int64_t r) { return r >= capacity; });
  if (!prediction || dropped < 4 ||
      !analysis.compare(analysis.evidence.seen.outputs, *prediction)[0].wrong.empty())
    return std::nullopt;
  return Cause{"dropped tail",
               fmt::format("an expert takes only its first {} rows; {} more are dropped", capacity,
                           dropped)};
}

// moe_ffn with another activation, or with the routing weight applied to the experts' input.
Variant moe_with(Array (*activation)(Array), bool weight_first) {
  return {.formula = [=](const Operands& in) {
    const Array x = in["x"];
    const Array shares = in["weights"];
    const Indices ids = in.indices("ids");
    const Array gate = in["gate"];
    const Array up = in["up"];
    const Array down = in["down"];
    Array out(x.evaluator, x.shape);
    for (int64_t slot = 0; slot < std::ssize(ids); ++slot) {
      const Indices token{slot / shares.dim(1)};
      if (ids[slot] < 0) continue;
      const auto through = [&](const Array& w, const Array& h) {
        return may_round("step", linear(h, select(w, ids[slot])));
      };
      const Array share = may_round("step", constant(x, shares.data[slot].value));
      const Array input = weight_first ? take(x, token) * share : take(x, token);
      const Array gated = may_round("step", activation(through(gate, input)));
      const Array result = through(down, may_round("step", gated * through(up, input)));
      put(out, token, take(out, token) + may_round("step", weight_first ? result : result * share));
    }
    return Arrays{out};
  }};
}

Array gelu(Array x) {
  Array y = gelu_tanh(x);
  for (int64_t i = 0; i < y.size(); ++i)
    y.data[i].value = x.data[i].value * std::erfc(-x.data[i].value / std::numbers::sqrt2) / 2;
  return y;
}

Hypotheses moe_mistakes(const Analysis&) {
  const auto renormalise = [](Inputs& inputs) {
    const HostTensor given = inputs.tensors.at("weights");
    const int64_t slots = given.shape[1];
    inputs.tensors["weights"] =
        HostTensor::generate(given.dtype, given.shape, [&](int64_t t, int64_t u) {
          double total = 0;
          for (int64_t k = 0; k < slots; ++k) total += given.at(t * slots + k);
          return given.at(t * slots + u) / total;
        });
  };
  return {
      {{"formula", "the activation is GELU, not SiLU"}, moe_with(gelu, false)},
      {{"formula", "the activation is GELU, not SiLU"}, moe_with(reference::gelu_tanh, false)},
      {{"formula", "the activation is a sigmoid, not SiLU"}, moe_with(reference::sigmoid, false)},
      {{"formula", "the routing weight is applied to an expert's input, not its result"},
       moe_with(reference::silu, true)},
      {{"formula", "the routing weights are scaled to a sum of 1"}, {renormalise}}};
}

const bool kRoute = register_mistakes({"route"}, {route_mistakes, route_signs});
const bool kExpertMatmul = register_mistakes({"expert_matmul"}, {.test = limited_capacity});
const bool kMoeFfn = register_mistakes({"moe_ffn"}, {moe_mistakes, limited_capacity});

}  // namespace
}  // namespace guardbit::harness::causes
