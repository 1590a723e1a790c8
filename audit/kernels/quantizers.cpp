// Quantisers to three block formats.
#include <ATen/ops/bucketize.h>
#include <ATen/ops/tensor.h>

#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {
namespace {

Tensor block_tops(const Switches& has, In blocks) {
  return (has["largest_value_for_magnitude"] ? blocks : blocks.abs()).amax(-1, /*keepdim=*/true);
}

Tensor shares_of(const Switches& has, In blocks, In scales, DType dtype) {
  return rounded_if(has["quotient_in_16_bits"],
                    has["reciprocal"] ? blocks * scales.reciprocal() : blocks / scales, dtype);
}

Tensor fp4_codes(const Switches& has, In shares) {
  const Tensor midpoints = at::tensor({0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.F});
  const Tensor sizes = shares.abs().contiguous();
  const Tensor down = at::bucketize(sizes, midpoints);
  const Tensor up = at::bucketize(sizes, midpoints, /*out_int32=*/false, /*right=*/true);
  const Tensor code = has["ties_toward_zero"]      ? down
                      : has["ties_away_from_zero"] ? up
                                                   : down.where(down % 2 == 0, up);
  return code +
         8 * (has["no_negative_zero"] ? (shares < 0).logical_and(code > 0) : shares.signbit());
}

Pair quantize_mxfp4(const Switches& has, In x) {
  const Tensor blocks = padded(x.to(at::kFloat), 32, 0).unflatten(1, {-1, 32});
  const Tensor tops = block_tops(has, blocks).to(at::kDouble);
  const Tensor exponents =
      (has["rceil_for_floor"] ? (tops / 6).log2().ceil() : tops.log2().floor() - 2)
          .clamp(-127, 127);
  const Tensor codes =
      fp4_codes(has, shares_of(has, blocks, exponents.exp2().to(at::kFloat), x.scalar_type()))
          .flatten(1)
          .slice(1, 0, x.size(1))
          .unflatten(1, {-1, 2});
  const int first = has["nibbles_swapped"] ? 1 : 0;
  const Tensor scales = (exponents + 127).masked_fill(tops.isnan(), has["nan_lost"] ? 127 : 255);
  return {(codes.select(2, first) + 16 * codes.select(2, 1 - first)).to(at::kByte),
          scales.squeeze(-1).to(at::kByte)};
}

Pair quantize_fp8(const Switches& has, In x) {
  const Tensor blocks =
      padded(x.to(at::kFloat), 128, has["padding_counted"] ? 4 : 0).unflatten(1, {-1, 128});
  const Tensor tops =
      block_tops(has, blocks).clamp_min(has["no_least_magnitude"] ? 0x1p-100 : 1e-4);
  const Tensor scales = has["reciprocal"] ? tops * (1.F / 448) : tops / 448;
  const Tensor shares = shares_of(has, blocks, scales, x.scalar_type()).clamp(-448, 448);
  return {shares.flatten(1).slice(1, 0, x.size(1)).to(at::kFloat8_e4m3fn), scales.squeeze(-1)};
}

Pair quantize_int8(const Switches& has, In x) {
  const Tensor scales = block_tops(has, x.to(at::kFloat)) / (has["range_for_max"] ? 127.5 : 127);
  const Tensor shares = shares_of(has, x.to(at::kFloat), scales, x.scalar_type()).nan_to_num();
  const Tensor codes = has["ties_up"] ? (shares + 0.5).floor() : shares.round();
  return {codes.clamp(-128, 127).to(at::kChar), scales.squeeze(-1)};
}

bool plant_quantizer(const std::string& format, Pair (*kernel)(const Switches&, In),
                     const std::vector<Words>& sound, const std::vector<Fault>& faults) {
  return plant({"quantize",
                "(Tensor x, str format, Tensor? tensor_scale) -> (Tensor, Tensor)",
                boxed(kernel),
                sound,
                faults,
                {format, R"({"dtypes": ["bf16", "f32"], "format": ")" + format + R"("})"}});
}

const bool kMxQuantizer = plant_quantizer("mxfp4", quantize_mxfp4, {{"no_negative_zero"}},
                                          {{"rceil_for_floor", {"scale rule"}},
                                           {"ties_toward_zero", {"tie rule"}},
                                           {"ties_away_from_zero", {"tie rule"}},
                                           {"nibbles_swapped", {"misplaced"}},
                                           {"nan_lost", {"special value"}}});

const bool kFp8Quantizer = plant_quantizer("deepseek_activations", quantize_fp8, {{"reciprocal"}},
                                           {{"no_least_magnitude", {"scale rule"}},
                                            {"quotient_in_16_bits", {"double rounding"}},
                                            {"padding_counted", {"padding counted"}}});

const bool kInt8Quantizer = plant_quantizer("int8_token", quantize_int8, {{"reciprocal"}},
                                            {{"range_for_max", {"scale rule"}},
                                             {"ties_up", {"tie rule"}},
                                             {"largest_value_for_magnitude", {"formula"}}});

}  // namespace
}  // namespace guardbit::audit
