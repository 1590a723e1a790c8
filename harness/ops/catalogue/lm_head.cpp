#include "reference/ops/lm_head.h"

#include <cmath>

#include "harness/ops/catalogue/stored.h"
#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

// Masks the first 60% of the vocabulary, so that whole chunks are masked, and some of the rest.
bool is_masked(const Recipe& r, int64_t word) {
  return r.family == "masked" && word != r["V"] - 1 && (word < r["V"] * 3 / 5 || word % 4 == 0);
}

// Most families shape the logits through channel 0 alone.
struct Channel {
  std::function<double(int64_t token)> hidden;
  std::function<double(int64_t word)> weight;
};

std::optional<Channel> first_channel(const Recipe& r, double mask) {
  const auto all = [](double x) { return [x](int64_t) { return x; }; };
  if (r.family == "negative") return Channel{all(4), all(-4)};
  if (r.family == "offset") return Channel{all(8), all(12)};
  if (r.family == "masked") {
    return Channel{all(1), [&r, mask](int64_t word) { return is_masked(r, word) ? mask : 0; }};
  }
  if (r.family == "outliers") {  // The last word's logit is ±102400.
    return Channel{[](int64_t token) { return token % 2 == 0 ? -320 : 320; },
                   [last = r["V"] - 1](int64_t word) { return word == last ? 320 : 0; }};
  }
  return std::nullopt;
}

HostTensor labels(const Recipe& r) {
  const reference::Random random = r.random.fork("labels");
  return HostTensor::generate(DType::kInt64, {r["t"]}, [&](int64_t, int64_t token) -> int64_t {
    if (token % 7 == 3) return reference::kIgnoredLabel;
    if (token % 7 == 2) return 0;
    const int64_t word = random.integer(token, 0, r["V"] - 1);
    return token % 7 == 4 || is_masked(r, word) ? r["V"] - 1 : word;
  });
}

Inputs generate_lm_head(const Recipe& r, double mask) {
  const int64_t width = r["H"];
  const std::optional<Channel> channel = first_channel(r, mask);
  const Values h = channel ? normal(r, "hidden") : activations(r, "hidden", width, 3);
  const Values w = normal(r, "weight", (r.family == "peaked" ? 16 : 2) / std::sqrt(width));
  const auto hidden = [&](int64_t i, int64_t k) {
    return channel && k == 0 ? channel->hidden(i) : h(i, k);
  };
  const auto weight = [&](int64_t i, int64_t k) {
    return channel && k == 0 ? channel->weight(i) : w(i, k);
  };
  const auto temperature = [random = r.random.fork("temperature")](int64_t, int64_t token) {
    return token % 3 == 1 ? 1 : 0.5 + 1.5 * random.uniform(token);
  };
  return {{{"hidden", HostTensor::generate(r.dtype, {r["t"], width}, hidden)},
           {"weight", HostTensor::generate(r.dtype, {r["V"], width}, weight)},
           {"labels", labels(r)},
           {"temperature", HostTensor::generate(DType::kFloat32, {r["t"]}, temperature)}}};
}

Inputs generate_backward(const Recipe& r) {
  // An infinite weight would make the true gradient NaN.
  Inputs inputs = generate_lm_head(r, /*mask=*/-1024);
  inputs.tensors["grad"] = HostTensor::generate(
      DType::kFloat32, {r["t"]}, [&, bell = normal(r, "grad")](int64_t i, int64_t token) {
        return token == 0 && r["t"] > 1 ? 0 : bell(i, token);
      });
  return inputs;
}

Names families() {
  return {"normal",   "peaked", "negative", "offset", "masked",
          "outliers", "tiny",   "uneven",   "zeros"};
}

// The weight's gradient sums over tokens, so only the forward's rows are independent.
std::vector<Argument> arguments(bool backward) {
  std::vector<Argument> all{
      {.name = "hidden", .kind = Kind::kWorking, .axes = {"t", "H"}, .per_row = !backward},
      {.name = "weight", .kind = Kind::kWorking, .axes = {"V", "H"}},
      {.name = "labels",
       .kind = Kind::kIndices,
       .axes = {"t"},
       .per_row = !backward,
       .indexes = "V"},
      {.name = "temperature", .kind = Kind::kFloat32, .axes = {"t"}, .per_row = !backward}};
  if (backward) all.push_back({.name = "grad", .kind = Kind::kFloat32, .axes = {"t"}});
  return all;
}

const bool kForward = register_op({
    .name = "lm_head",
    .kernel = "guardbit::lm_head",
    .dimensions = {"t", "H", "V"},
    .row_noun = "token",
    .families = families(),
    .arguments = arguments(false),
    .outputs = {{"logprobs", DType::kFloat32}, {"entropy", DType::kFloat32}},
    .rounding_points = {reference::kPartialSums, reference::kProducts, "log-sum-exp", "logarithm",
                        "sum of exponentials", "exponentials", "results"},
    .generate = [](const Recipe& r) { return generate_lm_head(r, -reference::kInfinity); },
    .reference =
        [](const Operands& in) {
          const reference::Array hidden = in["hidden"];
          return lm_head(hidden, stored(in.tensor("weight"), in.evaluator()), in.indices("labels"),
                         in["temperature"]);
        },
});

const bool kBackward = register_op({
    .name = "lm_head_backward",
    .kernel = "guardbit::lm_head_backward",
    .dimensions = {"t", "H", "V"},
    .families = families(),
    .arguments = arguments(true),
    .outputs = {{"grad_hidden"}, {"grad_weight"}},
    .rounding_points = {reference::kPartialSums, reference::kProducts, "log-sum-exp", "logarithm",
                        "sum of exponentials", "exponentials", "probabilities"},
    .generate = generate_backward,
    .reference =
        [](const Operands& in) {
          const reference::Array hidden = in["hidden"];
          return lm_head_backward(hidden, stored(in.tensor("weight"), in.evaluator()),
                                  in.indices("labels"), in["temperature"], in["grad"]);
        },
});

}  // namespace
}  // namespace guardbit::harness
