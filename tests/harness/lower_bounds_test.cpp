// Lower bounds on a large product's errors must give the verdict that the errors themselves give.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <cmath>

#include "harness/checks/elements.h"
#include "harness/checks/scores.h"
#include "harness/verdict/judge.h"
#include "reference/product/bracket.h"

namespace guardbit::harness {
namespace {

using reference::Tracked;

struct LargeProduct {
  LargeProduct(DType dtype, const std::string& family, std::optional<reference::TensorCore> core)
      : inputs(std::make_shared<Inputs>(op.generate(
            {dtype, family, {{"M", 64}, {"N", 1030}, {"K", 1027}}, {}, reference::Random(0)}))),
        contract{.working = format_of(dtype), .tensor_core = core},
        exact(op, *inputs, Json::object(), contract),
        lower(op, *inputs, Json::object(), contract, Oracle::Errors::kLowerBounds) {}

  const Op& op = find_op("linear");
  std::shared_ptr<const Inputs> inputs;
  reference::Contract contract;
  Oracle exact;
  Oracle lower;
};

TEST_CASE("lower bounds are below the errors, and close to them after rounding") {
  const std::string family = GENERATE(from_range(find_op("linear").families));
  const bool is_f16_on_core = GENERATE(false, true);
  CAPTURE(family, is_f16_on_core);
  const LargeProduct product(is_f16_on_core ? DType::kFloat16 : DType::kBFloat16, family,
                             is_f16_on_core ? std::optional(reference::kHopper) : std::nullopt);
  const reference::Format& format = product.contract.working;
  const auto holds = [&](const Tracked& low, const Tracked& x) {
    if (!std::isfinite(x.value)) return !std::isfinite(low.value);
    return low.value == x.value && low.radius <= x.radius && low.variance <= x.variance &&
           is_scored(low) == is_scored(x) &&
           deviation(low, format) >= (1 - reference::kMostUnderstatement) * deviation(x, format);
  };
  const reference::Array& low = product.lower.outputs()[0];
  CHECK(std::ranges::equal(low.data, product.exact.outputs()[0].data, holds));
  CHECK(is_effective(low, format) == is_effective(product.exact.outputs()[0], format));
  CHECK(!product.exact.understates());
  if (family == "normal" && !is_f16_on_core) CHECK(product.lower.understates());
}

TEST_CASE("lower bounds change no verdict") {
  const LargeProduct product(DType::kBFloat16, "normal", std::nullopt);
  const reference::Format& format = reference::kBFloat16;
  const std::vector<Tracked>& right = product.exact.outputs()[0].data;
  const auto passes = [&](const std::function<double(size_t, double)>& output) {
    Observation seen;
    seen.outputs = {
        HostTensor::generate(DType::kBFloat16, {std::ssize(right)},
                             [&](int64_t, int64_t i) { return output(i, right[i].value); })};
    seen.outputs[0].shape = product.exact.outputs()[0].shape;
    Case c;
    c.op = "linear";
    c.given = product.inputs;
    const Result result = judge_outputs(c, seen.outputs, std::nullopt);
    const Findings findings = run_checks(seen, {product.exact});
    CHECK(to_text(result.findings) == to_text(findings));
    return findings.empty();
  };
  CHECK(passes([](size_t, double x) { return x; }));
  CHECK(!passes([&](size_t i, double x) { return i == 77 ? x + 0.1 : x; }));
  CHECK(!passes([&](size_t, double x) { return x - std::copysign(format.ulp(x) / 8, x); }));

  // An output that only the true bound allows.
  const std::vector<Tracked>& low = product.lower.outputs()[0].data;
  const auto edge = [&](size_t i) { return format.round(right[i].value + right[i].radius); };
  size_t open = 0;
  while (Interval(low.at(open), low[open].radius, format).contains(edge(open)) ||
         edge(open) - right[open].value > format.ulp(right[open].value))
    ++open;
  CHECK(passes([&](size_t i, double x) { return i == open ? edge(i) : x; }));
}

}  // namespace
}  // namespace guardbit::harness
