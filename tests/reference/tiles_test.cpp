// Tiles, vectors, threads and float32 are shortcuts. None of them may show in a result.
#include <hwy/targets.h>
#include <omp.h>

#include <catch2/catch_test_macros.hpp>

#include <cstring>

#include "reference/ops/gemm_4bit.h"
#include "reference/ops/lm_head.h"
#include "reference/product/operand.h"
#include "reference/product/witness_sum.h"
#include "reference/sums.h"
#include "tests/reference/sample.h"

using namespace guardbit::reference;

namespace {

bool same_bits(const Array& a, const Array& b) {
  return a.shape == b.shape &&
         std::memcmp(a.data.data(), b.data.data(), a.data.size() * sizeof(Tracked)) == 0;
}

// Element [i, j] of x·wᵀ, straight from the error model.
Tracked plain_product(const Array& x, const Array& w, int64_t i, int64_t j) {
  const int64_t terms = x.dim(1);
  Tracked total;
  double mass = 0;
  double squares = 0;
  for (int64_t k = 0; k < terms; ++k) {
    const Tracked a = x.line(i)[k];
    const Tracked b = w.line(j)[k];
    total.value += a.value * b.value;
    total.radius += a.radius * (std::abs(b.value) + b.radius) + std::abs(a.value) * b.radius;
    total.variance +=
        a.variance * (b.value * b.value + b.variance) + a.value * a.value * b.variance;
    mass += std::abs(a.value * b.value);
    squares += a.value * b.value * a.value * b.value;
  }
  const double underflow = 2 * terms * kFloat32.min_normal();
  return {
      total.value,
      total.radius + underflow +
          scalar_growth(terms) * (mass + std::abs(total.value) + 2 * total.radius) / 2,
      total.variance + underflow * underflow +
          scalar_variance_factor(terms) * (squares + total.variance + total.value * total.value)};
}

// The radius may be a little larger than the model's, but never smaller.
int64_t count_unlike_the_model(const Array& x, const Array& w) {
  const Array got = linear(x, w);
  int64_t count = 0;
  for (int64_t n = 0; n < got.size(); ++n) {
    const Tracked model = plain_product(x, w, n / w.dim(0), n % w.dim(0));
    const Tracked& y = got.data[n];
    const bool alike = std::abs(y.value - model.value) <= 1e-7 * model.radius &&
                       y.radius >= model.radius * (1 - 1e-12) &&
                       y.radius <= model.radius * (1 + 4e-5) &&
                       std::abs(y.variance / model.variance - 1) <= 2e-5;
    count += alike ? 0 : 1;
  }
  return count;
}

template <typename Test>
void on_every_target(Test test) {
  // Those that the reference is not compiled for fall back on its baseline.
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    const int64_t target = left & -left;
    CAPTURE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace

TEST_CASE("a product follows the model across tiles, and over the whole range of exponents") {
  on_every_target([] {
    Evaluator e({kFloat32});
    CHECK(count_unlike_the_model(sample(e, {531, 7}, "x"), sample(e, {139, 7}, "w")) == 0);
    for (const int first : {-135, -100, -55, -20, 0, 28, 60, 120}) {
      for (const int second : {-100, -20, 0, 28, 120}) {
        CAPTURE(first, second);
        CHECK(count_unlike_the_model(sample(e, {3, 517}, "x", pow2(first)),
                                     sample(e, {7, 517}, "w", pow2(second))) == 0);
      }
    }
    const auto rounded = [&](const char* name) {
      Array x = sample(e, {19, 300}, name);
      for (Tracked& element : x.data) element = with_rounding(element, kBFloat16);
      return x;
    };
    CHECK(count_unlike_the_model(rounded("x"), sample(e, {5, 300}, "w")) == 0);
    CHECK(count_unlike_the_model(sample(e, {5, 300}, "x"), rounded("w")) == 0);
    CHECK(count_unlike_the_model(rounded("x"), rounded("w")) == 0);
  });
}

TEST_CASE("terms that a float32 sum would drop still count in the radius") {
  Evaluator e({kFloat32});
  std::vector<double> terms(256, 0x1.Fp-25);
  terms[0] = 1;
  CHECK(count_unlike_the_model(given(e, {1, 256}, terms), Array(&e, {1, 256}, 1)) == 0);
}

TEST_CASE("a sum of integers is exact up to 2^24, and not one further") {
  Evaluator e({kFloat32});
  const Array ones(&e, {1, 2}, 1);
  CHECK(linear(given(e, {1, 2}, {0x1p24 - 1, 1}), ones).data[0].radius == 0);
  CHECK(linear(given(e, {1, 2}, {0x1p24, 1}), ones).data[0].radius >= 1);
}

TEST_CASE("a witness adds in its own order, bit for bit") {
  on_every_target([] {
    for (int number = 0; number < 16; ++number) {
      Evaluator e({kFloat32}, Witness(number));
      const Array x = sample(e, {2, 301}, "x");
      const Array w = sample(e, {19, 301}, "w");
      std::vector<double> a(301);
      std::vector<double> b(301);
      Array plain(&e, {2, 19});
      for (int64_t n = 0; n < plain.size(); ++n) {
        Operand(x).read(n / 19, 0, a);
        Operand(w).read(n % 19, 0, b);
        const WitnessSum sum(*e.witness(), 301);
        sum.arrange(a);
        sum.arrange(b);
        plain.data[n] = {sum.order.dot(a, b)};
      }
      CHECK(same_bits(linear(x, w), plain));
    }
  });
}

TEST_CASE("the number of threads changes no bit of a product") {
  Evaluator e({kBFloat16});
  const Array x = sample(e, {70, 1100}, "x");
  const Array w = sample(e, {700, 1100}, "w");
  const int usual = omp_get_max_threads();
  omp_set_num_threads(1);
  const Array alone = linear(x, w);
  omp_set_num_threads(3);
  CHECK(same_bits(linear(x, w), alone));
  omp_set_num_threads(usual);
}

TEST_CASE("a 4-bit weight that is decoded in tiles gives what the whole one does") {
  Evaluator tiled({kBFloat16});
  Evaluator whole({kBFloat16});
  const Shape shape{801, 333};  // Blocks, and bytes too, cross rows.
  std::vector<uint8_t> packed((element_count(shape) + 1) / 2);
  for (size_t i = 0; i < packed.size(); ++i) packed[i] = Random(1).bits(i);
  const auto scales = [&](Evaluator& e) {
    return sample(e, {block_count(element_count(shape), 64)}, "scales");
  };
  // On Arm, the order in which Eigen adds depends on a column's place in its tile.
  const auto are_alike = [](const Tracked& a, const Tracked& b) {
    return std::abs(a.value - b.value) <= 0x1p-40 * a.radius && a.radius == b.radius &&
           a.variance == b.variance;
  };
  CHECK(std::ranges::equal(
      gemm_4bit(sample(tiled, {2, 333}, "a"), {packed, shape, scales(tiled), 64, "nf4"},
                sample(tiled, {801}, "bias"))
          .data,
      gemm_4bit(sample(whole, {2, 333}, "a"),
                dequantize_4bit(packed, shape, scales(whole), 64, "nf4"),
                sample(whole, {801}, "bias"))
          .data,
      are_alike));
  CHECK(std::ranges::equal(tiled.intermediates(), whole.intermediates(), [](auto& a, auto& b) {
    return a.name == b.name && a.largest == b.largest && a.smallest == b.smallest;
  }));
}

TEST_CASE("a head that is taken in tiles gives each token what it gets alone") {
  Evaluator e({kBFloat16});
  const Array hidden = sample(e, {17, 8}, "hidden");
  const Array weight = sample(e, {131101, 8}, "weight");
  Indices labels(17);
  Array temperature(&e, {17});
  for (int64_t t = 0; t < 17; ++t) {
    labels[t] = 7001 * t;
    temperature.data[t] = {1 + t / 16.0};
  }
  const std::vector<Array> all = lm_head(hidden, weight, labels, temperature);
  CHECK(e.intermediates().at(0).largest.size() == 17);
  for (const int64_t t : {5, 16}) {
    const auto alone = lm_head(take(hidden, {t}), weight, {labels[t]}, take(temperature, {t}));
    CHECK(same_bits(take(all[0], {t}), alone[0]));
    CHECK(same_bits(take(all[1], {t}), alone[1]));
  }
  labels[16] = 131101;
  CHECK_THROWS_AS(lm_head(take(hidden, {0, 16}), weight, {0, labels[16]}, Array(&e, {2}, 1)),
                  std::out_of_range);
}
