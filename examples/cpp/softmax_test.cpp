// The Catch2 matchers. `softmax_test [hurried]` shows a failure.
#include <ATen/ops/randn.h>
#include <catch2/catch_test_macros.hpp>

#include "harness/catch2.h"

namespace {

at::Tensor softmax(const at::Tensor& x) {
  const at::Tensor wide = x.to(at::kFloat);
  const at::Tensor powers = wide.sub(wide.amax(-1, /*keepdim=*/true)).exp();
  return powers.div(powers.sum(-1, /*keepdim=*/true)).to(x.scalar_type());
}

at::Tensor hurried_softmax(const at::Tensor& x) {
  const at::Tensor powers = x.to(at::kFloat).exp();  // Overflows from 89 on.
  return powers.div(powers.sum(-1, /*keepdim=*/true)).to(x.scalar_type());
}

}  // namespace

TEST_CASE("one result is right") {
  const at::Tensor x = at::randn({16, 300}, at::kBFloat16);
  CHECK_THAT(softmax(x), guardbit::MatchesReference("softmax", {x}));
}

TEST_CASE("the kernel is right on guardbit's inputs") {
  CHECK_THAT(softmax, guardbit::Implements({.op = "softmax", .dtypes = {"bf16"}}));
}

TEST_CASE("the hurried kernel is not", "[.hurried]") {
  CHECK_THAT(hurried_softmax, guardbit::Implements({.op = "softmax", .dtypes = {"bf16"}}));
}
