// Known mistakes in attention.
#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <cmath>

#include <numbers>
#include "harness/causes/exponentials.h"
#include "harness/causes/families.h"
#include "reference/elementwise.h"
#include "reference/ops/attention.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::harness::causes {
namespace {

using Change = std::function<double(double)>;

Array changed(Array x, const Change& change) {
  for (Tracked& element : x.data) {
    if (change && std::isfinite(element.value)) element.value = change(element.value);
  }
  return x;
}

// Attention in which some steps are rounded for real.
struct Steps {
  Change queries = nullptr;
  Change scores = nullptr;
  Change probabilities = nullptr;
  double masking = reference::kInfinity;  // Is subtracted from a masked score.

  Array logits(const Operands& in) const {
    const Array q = in["q"];
    const Array scaled = changed(q * constant(q, 1 / std::sqrt(q.dim(-1))), queries);
    Array all = changed(linear(scaled, in["k"]), scores);
    const std::optional<Array> mask = in.optional("mask");
    if (!mask) return all;
    for (int64_t i = 0; i < all.lines(); ++i) {
      const std::span<const Tracked> visible = mask->line(i % mask->lines());
      const bool blind = std::ranges::count(visible, 0, &Tracked::value) == std::ssize(visible);
      for (size_t k = 0; k < visible.size(); ++k) {
        if (visible[k].value == 0) all.line(i)[k].value -= blind ? reference::kInfinity : masking;
      }
    }
    return all;
  }

  Arrays operator()(const Operands& in) const {
    Array weights = changed(softmax(logits(in)), probabilities);
    for (Tracked& x : weights.data) {
      if (std::isnan(x.value)) x = {};  // In a row that is fully masked.
    }
    return {linear(may_round("probabilities", weights), transpose(in["v"], 2, 3))};
  }
};

Variant with_scale(double factor) {
  return {.formula = [factor](const Operands& in) {
    const Array q = in["q"];
    return Arrays{attention(q * constant(q, factor), in["k"], in["v"], in.optional("mask"))};
  }};
}

Variant with_mask(const std::function<double(const HostTensor&, int64_t i, int64_t k)>& value) {
  return {[value](Inputs& inputs) {
    const HostTensor mask = inputs.tensors.at("mask");
    inputs.tensors["mask"] = HostTensor::generate(
        mask.dtype, mask.shape, [&](int64_t i, int64_t k) { return value(mask, i, k); });
  }};
}

Hypothesis first_head_of(const Names& names) {
  const auto alter = [names](Inputs& inputs) {
    for (const std::string& name : names) {
      HostTensor& tensor = inputs.tensors.at(name);
      const int64_t heads = tensor.shape[1];
      const int64_t size = std::ssize(tensor.bytes) / tensor.shape[0] / heads;
      for (int64_t i = 0; i < tensor.shape[0] * heads; ++i) {
        if (i % heads != 0)
          std::copy_n(&tensor.bytes[(i - i % heads) * size], size, &tensor.bytes[i * size]);
      }
    }
  };
  return {{"argument misread", "the first head of " + join(names, " and ") + " is used for all"},
          {alter}};
}

void add_roundings(const Format& working, Hypotheses& hypotheses) {
  const auto add = [&](const char* kind, const std::string& words, const Steps& steps,
                       const Names& points = {}) {
    hypotheses.push_back({{kind, words, points}, {.formula = steps, .witness = 2}});
  };
  for (const Format& format : {reference::kBFloat16, reference::kFloat16}) {
    if (format != working && format != reference::kBFloat16) continue;
    const Change round = [format](double x) { return format.round_precision(x); };
    const auto rounded = [&](const char* step) {
      return fmt::format("\"{}\" is rounded to {}, so only {} bits survive", step, format.name,
                         format.precision);
    };
    for (const Change& also : {Change(), round}) {
      add("narrow intermediate", rounded("scores"), {.scores = round, .probabilities = also},
          {"scores"});
      add("narrow intermediate", rounded("scaled queries"),
          {.queries = round, .probabilities = also}, {"scaled queries"});
    }
    if (format != working)
      add("narrow intermediate", rounded("probabilities"), {.probabilities = round});
    add("truncation", fmt::format("\"probabilities\" is truncated to {}, not rounded", format.name),
        {.probabilities = [format](double x) {
          return std::trunc(x / format.ulp(x)) * format.ulp(x);
        }});
  }
}

Hypotheses attention_mistakes(const Analysis& analysis) {
  const auto depth = static_cast<uint64_t>(analysis.inputs.tensors.at("q").shape.back());
  const double root = std::sqrt(depth);
  Hypotheses hypotheses{
      {{"formula", "the scores are not scaled by 1/√D"}, with_scale(root)},
      {{"formula", "the scores are scaled by 1/D, not 1/√D"}, with_scale(1 / root)},
      {{"formula", "the scale is 1/√D for a D that is padded to a power of two"},
       with_scale(root / std::sqrt(std::bit_ceil(depth)))},
      {{"formula", "the exponential has base 2, and the scores are not scaled to suit"},
       with_scale(std::numbers::ln2)},
      first_head_of({"k"}),
      first_head_of({"v"}),
      first_head_of({"k", "v"})};
  add_roundings(analysis.contract.working, hypotheses);
  if (!analysis.inputs.tensors.contains("mask")) return hypotheses;
  hypotheses.push_back(
      {{"formula", "a masked score is lowered by 10000, which a large one survives"},
       {.formula = Steps{.masking = 1e4}}});
  hypotheses.push_back({{"argument misread", "\"mask\" is taken to be causal, from the top left"},
                        with_mask([](const HostTensor&, int64_t i, int64_t k) { return k <= i; })});
  hypotheses.push_back(
      {{"argument misread", "the first row of \"mask\" is used for every query"},
       with_mask([](const HostTensor& mask, int64_t, int64_t k) { return mask.at(k); })});
  return hypotheses;
}

Explanation unshifted_scores(Analysis& analysis) {
  return test_exponentials(
      analysis, 0, [](const Operands& in) { return Arrays{Steps().logits(in)}; }, "q");
}

const bool kAttention = register_mistakes({"attention"}, {attention_mistakes, unshifted_scores});

}  // namespace
}  // namespace guardbit::harness::causes
