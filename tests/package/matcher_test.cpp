#include <ATen/ops/arange.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "harness/catch2.h"
#include "kernels/gemm_4bit/gemm_4bit.h"

namespace guardbit {
namespace {

using Catch::Matchers::ContainsSubstring;

at::Tensor waves(int64_t rows, int64_t columns) {
  return at::arange(rows * columns, at::kFloat).sin().view({rows, columns});
}

TEST_CASE("a wrong result does not match, and the message is the report") {
  const at::Tensor x = waves(8, 64);
  const at::Tensor w = waves(12, 64);
  const at::Tensor out = x.mm(w.t());
  CHECK_THAT(out, MatchesReference("linear", {x, w}));

  out[3][5].add_(0.01);
  const MatchesReference matcher("linear", {x, w});
  CHECK_FALSE(matcher.match(out));
  CHECK_THAT(matcher.describe(), ContainsSubstring("out[3, 5]"));
  CHECK(Catch::Detail::stringify(out) == "Float[8, 12]");
}

TEST_CASE("a matcher takes changes to the contract") {
  const at::Tensor x = waves(8, 64);
  const at::Tensor out = x.to(at::kHalf).to(at::kFloat).mm(x.t());
  CHECK_THAT(out, !MatchesReference("linear", {x, x}));
  CHECK_THAT(out,
             MatchesReference(
                 {.op = "linear", .inputs = {x, x}, .settings = {{"contract", {{"tf32", true}}}}}));
}

TEST_CASE("each of several results is judged") {
  const at::Tensor w = waves(4, 64);
  const auto [packed, absmax] = quantize_4bit(w, 64, "nf4");
  CHECK_THAT(std::tuple(packed, absmax), MatchesReference("quantize_4bit", {w, 64, "nf4"}));
  CHECK_THAT(std::tuple(packed, absmax.mul(2)), !MatchesReference("quantize_4bit", {w, 64, "nf4"}));
}

TEST_CASE("a kernel is a dispatcher op's name, a function or a lambda") {
  const at::Tensor w = waves(4, 64);
  const harness::VerifyOptions quantize{.op = "quantize_4bit", .inputs = {w, 64, "nf4"}};
  CHECK_THAT("guardbit::quantize_4bit", Implements(quantize));
  CHECK_THAT(quantize_4bit, Implements(quantize));
  CHECK(Catch::Detail::stringify(quantize_4bit) == "the function");
  const auto always_fp4 = [](const at::Tensor& x, int64_t blocksize, std::string_view) {
    return quantize_4bit(x, blocksize, "fp4");
  };
  CHECK_THAT(always_fp4, !Implements(quantize));

  const auto [packed, absmax] = quantize_4bit(w, 64, "nf4");
  CHECK_THAT(dequantize_4bit,
             Implements({.op = "dequantize_4bit",
                         .inputs = {packed, w.sizes(), absmax, 64, "nf4", at::kHalf}}));
}

TEST_CASE("a kernel may write its argument and return nothing") {
  const auto idle = [](at::Tensor&, const at::Tensor&, const std::optional<at::Tensor>&, int64_t) {
  };
  const auto copy = [](at::Tensor& buffer, const at::Tensor& hidden,
                       const std::optional<at::Tensor>&, int64_t slot) {
    buffer.narrow(1, slot * hidden.size(1), hidden.size(1)).copy_(hidden);
  };
  const harness::VerifyOptions options{.op = "capture_copy",
                                       .inputs = {waves(4, 16), waves(4, 8), std::nullopt, 1}};
  CHECK_THAT(copy, Implements(options));
  CHECK_THAT(idle, !Implements(options));
}

TEST_CASE("a request that cannot be carried out throws, and so fails a negated matcher too") {
  const at::Tensor x = waves(2, 2);
  const auto unary = [](const at::Tensor& only) { return only; };
  CHECK_THROWS_WITH(MatchesReference("linaer", {x, x}).match(x), ContainsSubstring("\"linear\""));
  CHECK_THROWS_WITH(Implements("linear").match(unary), ContainsSubstring("the kernel takes 1"));
}

}  // namespace
}  // namespace guardbit
