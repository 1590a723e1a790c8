#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <functional>
#include <map>

#include "reference/elementwise.h"
#include "reference/softmax.h"
#include "reference/sums.h"
#include "tests/reference/sample.h"

using namespace guardbit::reference;

namespace {

using Formula = std::function<Array(Evaluator&)>;

Array noisy(Evaluator& e, std::string_view name, double deviation = 1) {
  return may_round(name,
                   linear(sample(e, {200, 16}, name), sample(e, {24, 16}, "w", deviation / 4)));
}

const std::map<std::string, Formula> kFormulas{
    {"product", [](Evaluator& e) { return noisy(e, "a") * noisy(e, "b"); }},
    {"difference", [](Evaluator& e) { return noisy(e, "a") - noisy(e, "b"); }},
    {"quotient", [](Evaluator& e) { return noisy(e, "a") / exp(noisy(e, "b")); }},
    {"log", [](Evaluator& e) { return log(may_round("e", exp(noisy(e, "a")))); }},
    {"rsqrt", [](Evaluator& e) { return rsqrt(exp(noisy(e, "a"))); }},
    {"silu", [](Evaluator& e) { return silu(noisy(e, "a", 2)); }},
    {"gelu", [](Evaluator& e) { return gelu_tanh(noisy(e, "a")); }},
    {"sum", [](Evaluator& e) { return sum(noisy(e, "a")); }},
    {"two layers", [](Evaluator& e) { return linear(noisy(e, "a"), noisy(e, "b")); }},
    {"log_softmax", [](Evaluator& e) { return log_softmax(noisy(e, "a", 3)); }},
    {"softmax", [](Evaluator& e) { return softmax(noisy(e, "a", 3)); }},
    {"entropy", [](Evaluator& e) { return entropy(noisy(e, "a", 3)); }},
};

double rms_z(const Array& tracked, const Array& witnessed) {
  double total = 0;
  for (int64_t i = 0; i < tracked.size(); ++i) {
    const double error = witnessed.data[i].value - tracked.data[i].value;
    if (error != 0) total += error * error / tracked.data[i].variance;
  }
  return std::sqrt(total / tracked.size());
}

int64_t count_outside(const Array& tracked, const Array& witnessed) {
  int64_t count = 0;
  for (int64_t i = 0; i < tracked.size(); ++i) {
    count += !(std::abs(witnessed.data[i].value - tracked.data[i].value) <= tracked.data[i].radius);
  }
  return count;
}

}  // namespace

TEST_CASE("every witness stays within the radius") {
  const Contract contract =
      GENERATE(Contract{kBFloat16}, Contract{kFloat16, kHopper}, Contract{kFloat32},
               Contract{kFloat32, kAmpere, /*tf32=*/true});
  for (const auto& [name, formula] : kFormulas) {
    Evaluator evaluator(contract);
    const Array tracked = formula(evaluator);
    for (int number = 0; number < 8; ++number) {
      CAPTURE(name, contract.working.name, number);
      Evaluator witness(contract, Witness(number));
      CHECK(count_outside(tracked, formula(witness)) == 0);
    }
  }
}

TEST_CASE("the variance predicts the error of a kernel that takes every rounding") {
  for (const auto& [name, formula] : kFormulas) {
    CAPTURE(name);
    Evaluator evaluator({kFloat16});
    Evaluator witness({kFloat16}, Witness(1));
    const double z = rms_z(formula(evaluator), formula(witness));
    CHECK(z > 0.85);
    CHECK(z < 1.15);
  }
}

TEST_CASE("the radius holds where logits are too coarse for softmax to be linear") {
  for (const auto function : {log_softmax, softmax, entropy}) {
    Evaluator evaluator({kBFloat16});
    Evaluator witness({kBFloat16}, Witness(0));
    CHECK(count_outside(function(noisy(evaluator, "a", 400)), function(noisy(witness, "a", 400))) ==
          0);
  }
}

TEST_CASE("a sum is exact only while every partial sum is representable") {
  Evaluator e({kFloat32});
  const Array ones = given(e, {1, 2}, {1, 1});
  CHECK(linear(given(e, {1, 2}, {0x1p23, 3}), ones).data[0].radius == 0);
  CHECK(linear(given(e, {1, 2}, {0x1p-40, 0x1p-50}), ones).data[0].radius == 0);
  CHECK(linear(given(e, {1, 2}, {0x1p24, 3}), ones).data[0].radius >= 1);
}

TEST_CASE(
    "an optional rounding costs precision but not range, and nothing on a representable value") {
  Evaluator e({kFloat16});
  const Array x = may_round("x", given(e, {3}, {290001, 1.5, 1e-7}));
  CHECK(x.data[0].value == 290001);
  CHECK(x.data[0].radius == 128);
  CHECK(x.data[1].radius == 0);
  CHECK(x.data[2].radius == 0x1p-25);
  CHECK(e.intermediates().at(0).name == "x");
  CHECK(e.intermediates().at(0).largest.at(0) == 290001);
}

TEST_CASE("a scaled rounding takes its ulp no lower than 2^-10 of the row's maximum") {
  Evaluator e({kFloat16});
  const Array x = may_round_scaled("h", given(e, {2, 2}, {0x1p20, 0.001, 0x1.0001p-30, 0}), false);
  CHECK(x.data[1].radius == 0.5);
  CHECK(x.data[2].radius == 0x1p-41);
}

TEST_CASE("a sample of rows gives those rows of the whole") {
  Evaluator whole({kBFloat16}, Witness(0));
  Evaluator part({kBFloat16}, Witness(0), Indices{1, 4});
  const auto formula = [](Evaluator& e) {
    return linear(e.rows(sample(e, {5, 8}, "x")), sample(e, {3, 8}, "w"));
  };
  CHECK(std::ranges::equal(take(formula(whole), {1, 4}).data, formula(part).data, {},
                           &Tracked::value, &Tracked::value));
}
