#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include <numbers>

#include "reference/ops/capture_copy.h"
#include "reference/ops/gemm_4bit.h"
#include "reference/ops/lm_head.h"
#include "reference/ops/moe.h"
#include "tests/reference/sample.h"

using namespace guardbit::reference;
using Catch::Approx;

TEST_CASE("capture_copy's reference rounds to the promoted format and then to the buffer's") {
  Evaluator e({kBFloat16});
  // The sum is just above a bfloat16 midpoint, but float16 first rounds it onto that midpoint.
  const auto stored = [&](const Format& promoted) {
    return capture_copy(Array(&e, {2, 2}, 7), given(e, {1, 1}, {1 + 0x1p-8}),
                        given(e, {1, 1}, {0x1p-14}), 1, promoted);
  };
  CHECK(stored(kFloat16).data[1].value == 1);
  CHECK(stored(kFloat32).data[1].value == 1 + 0x1p-7);
  CHECK(stored(kFloat32).data[1].radius == 0);
  CHECK(stored(kFloat32).data[0].value == 7);
  CHECK(stored(kFloat32).data[3].value == 7);
}

TEST_CASE("the MoE references route rows, and give zeros for id -1") {
  Evaluator e({kFloat16});
  const Array out = expert_matmul(given(e, {1, 3, 1}, {70000, 2, 3}),
                                  given(e, {2, 1, 1}, {5, 1 / 64.0}), {1, -1, 0});
  CHECK(out.data[0].value == 1093.75);
  CHECK(out.data[1].value == 0);
  CHECK(out.data[2].value == 15);

  const auto one = [&](double x) { return given(e, {1, 1, 1}, {x}); };
  const Array y = moe_ffn(given(e, {1, 1}, {2}), one(0.5), one(3), one(5), {0, -1},
                          given(e, {1, 2}, {0.25, 9}));
  CHECK(y.data[0].value == Approx(0.25 * 5 * 6 / (1 + 1 / std::numbers::e)));
}

TEST_CASE("the 4-bit reference reads the high nibble first, with blocks that cross rows") {
  Evaluator e({kFloat32});
  const std::vector<uint8_t> packed{0x35, 0xB7, 0x33};
  const Array w = dequantize_4bit(packed, {2, 3}, given(e, {2}, {2, 10}), 4, "fp4");
  CHECK(std::ranges::equal(w.data, std::vector{2.0, 1.0, -2.0, 0.5, 10.0, 10.0}, {},
                           &Tracked::value));
  CHECK(code_values("nf4")[1] == Approx(-0.6961928));
  CHECK(nested_scales({1}, given(e, {2}, {0, 0.5}), given(e, {1}, {8}), given(e, {1}, {1}))
            .data[0]
            .value == 5);
  CHECK_THROWS(dequantize_4bit(packed, {2, 4}, given(e, {2}, {2, 10}), 4, "fp4"));
}

TEST_CASE("lm_head's reference handles uniform, masked and ignored tokens") {
  Evaluator e({kFloat32});
  Array weight(&e, {1001, 1}, -10);
  weight.data[0].value = -kInfinity;
  const auto out = lm_head(Array(&e, {3, 1}, 1), weight, {5, kIgnoredLabel, 0}, Array(&e, {3}, 1));
  CHECK(out[0].data[0].value == Approx(-std::log(1000)));
  CHECK(out[0].data[0].radius < 1e-3);
  CHECK(out[0].data[1].value == 0);
  CHECK(out[0].data[2].value == -kInfinity);
  CHECK(out[1].data[0].value == Approx(std::log(1000)));
  CHECK(out[1].data[0].radius < 1e-2);
}

TEST_CASE("lm_head's gradients are the derivatives of its log-probabilities") {
  Evaluator e({kFloat32});
  const Indices labels{2, kIgnoredLabel, 0};
  const Array temperature = given(e, {3}, {0.5, 1, 2});
  const Array grad = given(e, {3}, {0.25, 3, -2});
  std::vector<Array> operands{sample(e, {3, 4}, "hidden"), sample(e, {5, 4}, "weight")};
  const auto loss = [&] {
    const Array logprobs = lm_head(operands[0], operands[1], labels, temperature)[0];
    double total = 0;
    for (int t = 0; t < 3; ++t) total += grad.data[t].value * logprobs.data[t].value;
    return total;
  };
  const auto gradients = lm_head_backward(operands[0], operands[1], labels, temperature, grad);
  const double before = loss();
  for (size_t which = 0; which < 2; ++which) {
    for (int64_t i = 0; i < operands[which].size(); ++i) {
      operands[which].data[i].value += 0x1p-24;
      CHECK(gradients[which].data[i].value == Approx((loss() - before) * 0x1p24).margin(1e-5));
      operands[which].data[i].value -= 0x1p-24;
    }
  }
}
