// What the CUDA kernels promise beyond the harness's cases.
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "kernels/capture_copy/capture_copy.h"
#include "kernels/dispatch.h"
#include "kernels/gemm_4bit/gemm_4bit.h"
#include "kernels/lm_head/front.h"
#include "kernels/moe/moe.h"

// The emulated version of a public function.
#define SIMT(name) find_op<decltype(name)>("simt::" #name).call

namespace guardbit {
namespace {

at::Tensor integers(at::IntArrayRef values) { return at::tensor(values, at::kLong); }
at::Tensor floats(at::ArrayRef<float> values) { return at::tensor(values, at::kFloat); }

/// 1 for each row that is all NaN, 0 for each that has none, and -1 otherwise.
at::Tensor nan_rows(const at::Tensor& t) {
  const at::Tensor nan = t.reshape({t.size(0), -1}).isnan();
  return 2 * nan.all(1).to(at::kLong) - nan.any(1).to(at::kLong);
}

TEST_CASE("an invalid expert id gives NaN in its own token alone") {
  const at::ScalarType dtype = GENERATE(at::kFloat, at::kHalf);
  const at::Tensor ids = integers({1, 2, -1, -2, int64_t{1} << 32, 0}).view({6, 1});
  const at::Tensor w = at::ones({2, 8, 8}, dtype);
  const at::Tensor invalid = integers({0, 1, 0, 1, 1, 0});

  const at::Tensor out = SIMT(expert_matmul)(at::ones({6, 1, 8}), w, ids, "row");
  CHECK(nan_rows(out).equal(invalid));
  CHECK(out.select(2, 7).flatten().nan_to_num(-1).equal(floats({8, -1, 0, -1, -1, 8})));
  CHECK(nan_rows(SIMT(moe_ffn)(at::ones({6, 8}, dtype), w, w, w, ids, at::ones({6, 1}), "tensor"))
            .equal(invalid));
}

TEST_CASE("an invalid label or temperature gives NaN in its own token alone") {
  const ChunkSize chunk_size = GENERATE(c10::IValue("disabled"), c10::IValue(512));
  const at::Tensor hidden = at::ones({8, 4});
  const at::Tensor weight = at::ones({600, 4});
  const at::Tensor labels = integers({599, 600, -1, int64_t{1} << 40, -100, 0, 0, 0});
  const at::Tensor temperature = floats({1, 1, 1, 1, 1, 0, -1, NAN});
  const at::Tensor invalid = integers({0, 1, 1, 1, 0, 1, 1, 1});

  const auto [logprobs, entropy] = SIMT(lm_head)(hidden, weight, labels, temperature, chunk_size);
  CHECK(nan_rows(logprobs).equal(invalid));
  CHECK(nan_rows(entropy).equal(invalid));
  const auto [grad_hidden, grad_weight] =
      SIMT(lm_head_backward)(hidden, weight, labels, temperature, at::ones({8}), chunk_size);
  CHECK(nan_rows(grad_hidden).equal(invalid));
  CHECK(grad_weight.isnan().all().item<bool>());
}

TEST_CASE("a gradient of the logits past 65504 does not overflow float16") {
  // Both logits are 0, so their gradient is ±2^17.
  const auto [grad_hidden, grad_weight] =
      SIMT(lm_head_backward)(floats({0x1p-6, 0}).view({1, 2}).to(at::kHalf),
                             floats({0, 0x1p-4, 0, 0}).view({2, 2}).to(at::kHalf), integers({0}),
                             floats({1}), floats({0x1p18}), "disabled");
  CHECK(grad_hidden.flatten().to(at::kFloat).equal(floats({0, 8192})));
  CHECK(grad_weight.flatten().to(at::kFloat).equal(floats({2048, 0, -2048, 0})));
}

TEST_CASE("the forward pass's sums give the backward pass the same bits") {
  const ChunkSize chunk_size = GENERATE(c10::IValue("disabled"), c10::IValue(512));
  const at::Tensor hidden = at::arange(12.0).sin().view({3, 4});
  const at::Tensor weight = at::arange(2400.0).cos().view({600, 4});
  const at::Tensor labels = integers({599, -100, 0});
  const at::Tensor temperature = floats({1, 2, 0.5});
  const at::Tensor sums =
      std::get<2>(find_op<decltype(lm_head_with_sums)>("simt::_lm_head_with_sums")
                      .call(hidden, weight, labels, temperature, chunk_size));
  const auto [grad_hidden, grad_weight] =
      find_op<decltype(lm_head_backward_from_sums)>("simt::_lm_head_backward_from_sums")
          .call(hidden, weight, labels, temperature, temperature, sums, chunk_size);
  const auto expected =
      SIMT(lm_head_backward)(hidden, weight, labels, temperature, temperature, chunk_size);
  CHECK((grad_hidden.equal(std::get<0>(expected)) && grad_weight.equal(std::get<1>(expected))));
}

TEST_CASE("l2 scaling survives a zero row and squares that leave float32") {
  const at::Tensor sizes = floats({0, 0x1p100, 0x1p-100, 3});
  const at::Tensor out =
      SIMT(expert_matmul)(sizes.view({4, 1, 1}).expand({4, 1, 16}), at::ones({1, 1, 16}, at::kHalf),
                          at::zeros({4, 1}, at::kLong), "l2");
  CHECK(out.flatten().equal(16 * sizes));
}

TEST_CASE("dequantize_4bit gives the CPU kernel's values") {
  const at::ScalarType dtype = GENERATE(at::kFloat, at::kBFloat16, at::kHalf);
  const int64_t count = GENERATE(0, 1, 15, 8199);
  const char* type = GENERATE("nf4", "fp4");
  const at::Tensor packed = (at::arange((count + 1) / 2) * 37 % 256).to(at::kByte);
  const at::Tensor absmax = at::arange(1, (count + 63) / 64 + 1, at::kFloat) / 7;
  CHECK(SIMT(dequantize_4bit)(packed, {count}, absmax, 64, type, dtype, {}, {}, {})
            .equal(dequantize_4bit(packed, {count}, absmax, 64, type, dtype)));
}

TEST_CASE("an offset of 2^31 elements does not wrap") {
  // Only the two rows are ever touched, so the 4 GiB between them take no memory.
  constexpr int64_t kFar = int64_t{1} << 31;
  const at::Tensor far = at::empty({kFar + 8}, at::kHalf).as_strided({2, 8}, {kFar, 1});
  const at::Tensor values = at::arange(16, at::kFloat).view({2, 8});

  SIMT(capture_copy)(far, values, {}, 0);
  CHECK(far.to(at::kFloat).equal(values));
  const at::Tensor out = SIMT(expert_matmul)(at::ones({1, 2, 8}), far.unsqueeze(1),
                                             integers({1, 0}).view({1, 2}), "row");
  CHECK(out.flatten().equal(floats({92, 28})));
}

}  // namespace
}  // namespace guardbit
