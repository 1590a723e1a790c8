// Products on block formats, and decoders by themselves. The faults in reading are in the weight.
#include "audit/kernels/block_decoding.h"

namespace guardbit::audit {
namespace {

using Text = const std::string&;

// A sum that keeps 14 bits after every 32 terms, as Hopper's fp8 tensor cores do.
Tensor sum_in_14_bits(In a, In b) {
  Tensor total = a.new_zeros({a.size(0), b.size(0)});
  for (int64_t k = 0; k < a.size(1); k += 32) {
    total = total + a.slice(1, k, k + 32).matmul(b.slice(1, k, k + 32).t());
    total = truncated(total, 14).where(total.isfinite(), total);
  }
  return total;
}

// Sums the codes of each block, and scales that sum.
Tensor product_by_blocks(const Switches& has, const Unpacked& x, const Unpacked& w, DType dtype) {
  Tensor total = x.elements.new_zeros({x.elements.size(0), w.elements.size(0)});
  for (int64_t k = 0; k < w.elements.size(1); k += w.block) {
    const Tensor a = x.elements.slice(1, k, k + w.block);
    const Tensor b = w.elements.slice(1, k, k + w.block);
    Tensor sum = has["fp8_core"] ? sum_in_14_bits(a, b)
                                 : a.to(at::kDouble).matmul(b.to(at::kDouble).t()).to(at::kFloat);
    sum = sum - a.sum(1, /*keepdim=*/true) * w.zeros.select(1, k);
    if (has["sums_wrap_at_24_bits"])
      sum = (sum + 0x1p23).remainder(0x1p24).sub(0x1p23).where(sum.abs() >= 0x1p23, sum);
    sum = stored_if(has["block_sums_in_f16"], sum, at::kHalf);
    total = total + sum * x.scales.slice(1, k, k + 1) * w.scales.select(1, k);
    total = rounded_if(has["total_in_16_bits"], total, dtype);
  }
  return total;
}

Tensor quantized_product(const Switches& has, In x, Optional x_scales, const Packed& weight,
                         Text x_format, Text w_format, DType dtype, Optional x_tensor_scale) {
  const Unpacked w = unpack(has, weight, w_format);
  Unpacked a{x.to(at::kFloat), x.new_ones(x.sizes(), at::kFloat), x.new_zeros({}, at::kFloat)};
  if (x_scales) {
    a = unpack({}, {x, x_scales, x_tensor_scale}, x_format);
  } else if (x_format == "int8_token" && x.size(0) > 0) {
    const Tensor largest =
        has["one_scale_for_all_tokens"] ? a.elements.abs().max() : a.elements.abs().amax(1, true);
    a.scales = a.scales * (largest / 127).clamp_min(0x1p-126);
    const Tensor shares = a.elements / a.scales;
    a.elements = has["activations_truncated"] ? shares.trunc() : shares.round();
  }
  const bool sums_integers = x_scales && x_format == "int8_token";
  if (sums_integers || has["by_blocks"] || has["fp8_core"] || has["block_sums_in_f16"] ||
      has["total_in_16_bits"])
    return store(has, product_by_blocks(has, a, w, dtype), dtype);
  if (has["never_promoted"]) return store(has, sum_in_14_bits(a.values(), w.values()), dtype);
  Tensor decoded = rounded_if(has["decoded_to_16_bits"], w.values(), dtype);
  if (has["zero_point_scaled_in_16_bits"])
    decoded = rounded(w.elements * w.scales, dtype) - rounded(w.zeros * w.scales, dtype);
  return store(has, product(has, widened(has, a.values()), widened(has, decoded), dtype), dtype);
}

Tensor quantized_linear(const Switches& has, In x, Optional x_scales, In w, Optional w_scales,
                        Text x_format, Text w_format, DType dtype, Optional bias,
                        Optional x_tensor_scale, Optional w_tensor_scale, Optional w_zeros,
                        Optional w_groups) {
  TORCH_CHECK(!bias, "this kernel takes no bias");
  return quantized_product(has, x, x_scales, {w, w_scales, w_tensor_scale, w_zeros, w_groups},
                           x_format, w_format, dtype, x_tensor_scale);
}

Tensor grouped_quantized_linear(const Switches& has, In x, Optional x_scales, In w,
                                Optional w_scales, In ids, Text x_format, Text w_format,
                                DType dtype) {
  Tensor out = x.new_zeros({x.size(0), w.size(1)}, dtype);
  for (int64_t e = 0; e < w.size(0); ++e) {
    const Tensor rows = (has["padding_takes_expert_0"] ? ids.clamp_min(0) : ids) == e;
    if (!rows.any().item<bool>()) continue;
    const Packed weight{w[e], w_scales.value()[has["scales_of_first_expert"] ? 0 : e]};
    const Tensor all = quantized_product(has, x, x_scales, weight, x_format, w_format, dtype, {});
    out = all.where(rows.unsqueeze(1), out);
  }
  return out;
}

Tensor dequantize_blocks(const Switches& has, In codes, Optional scales, Text format, DType dtype) {
  return store(has, unpack(has, {codes, scales}, format).values(), dtype);
}

const std::string kOperands = "(Tensor x, Tensor? x_scales, Tensor w, Tensor? w_scales, ";
const std::string kSettings =
    "str x_format, str w_format, ScalarType dtype, Tensor? bias, Tensor? x_tensor_scale, "
    "Tensor? w_tensor_scale, Tensor? w_zeros, Tensor? w_groups) -> Tensor";
const Words kMisread{"argument misread"};

bool plant_product(const Format& format, const std::vector<Words>& sound,
                   const std::vector<Fault>& faults) {
  return plant(
      {"quantized_linear", kOperands + kSettings, boxed(quantized_linear), sound, faults, format});
}

const bool kMxProduct =
    plant_product({"mxfp4", R"({"x_format": "mxfp4", "w_format": "mxfp4", "dtypes": "bf16"})"},
                  {{"by_blocks"}, {"decoded_to_16_bits"}},
                  {{"nibbles_swapped", kMisread},
                   {"scale_of_next_block", kMisread},
                   {"exponent_bias_128", {"scale"}},
                   {"subnormal_code_flushed", {"underflow"}},
                   {"total_in_16_bits", {"narrow accumulator"}},
                   {"last_term_dropped", {"dropped tail"}},
                   {"truncating_store", {"truncation"}}});

const bool kNvProduct = plant_product(
    {"nvfp4", R"({"x_format": "nvfp4 swizzled", "w_format": "nvfp4 swizzled", "dtypes": "bf16"})"},
    {{"split", "reversed"}},
    {{"scales_not_unswizzled", kMisread},
     {"tensor_scale_inverted", {"argument misread", "scale"}},
     {"tensor_scale_ignored", {"argument ignored", "scale"}},
     {"subnormal_e4m3_scales_flushed", {"underflow"}},
     {"decoded_to_16_bits", {"narrow operand"}},
     {"partial_sums_in_16_bits", {"narrow accumulator"}}});

const bool kFp8Product = plant_product(
    {"deepseek",
     R"({"x_format": "deepseek_activations", "w_format": "deepseek_weights", "dtypes": "bf16"})"},
    {{"by_blocks"}, {"float64"}},
    {{"scales_inverted", kMisread},
     {"scales_read_as_transposed", kMisread},
     {"short_block_takes_previous_scale", kMisread},
     {"scales_in_bf16", {"narrow operand"}},
     {"subnormal_code_flushed", {"underflow"}},
     {"block_sums_in_f16", {"overflow", "narrow accumulator"}},
     {"tail_dropped", {"dropped tail"}}});

const bool kHopperProduct = plant_product(
    {"hopper",
     R"({"x_format": "deepseek_activations", "w_format": "deepseek_weights", "dtypes": "bf16"})",
     R"({"accumulator": "hopper-fp8", "promote_every": 128})"},
    {{"fp8_core"}}, {{"never_promoted", {"narrow accumulator", "truncation", "scale"}}});

const bool kInt8Product = plant_product(
    {"int8", R"({"x_format": "int8_token", "w_format": "int8_channel", "dtypes": "f32"})",
     R"({"accumulator": "int32"})"},
    {}, {{"sums_wrap_at_24_bits", {"overflow"}}});

const bool kDynamicProduct = plant_product(
    {"dynamic_int8",
     R"({"x_format": "int8_token", "w_format": "int8_channel", "quantizes_x": true, "dtypes": "f16"})"},
    {{"by_blocks"}},
    {{"activations_truncated", {"truncation", "scale"}},
     {"one_scale_for_all_tokens", {"unknown"}}});

const bool kGptqProduct =
    plant_product({"gptq", R"({"w_format": "gptq", "reordered": true, "dtypes": "f16"})"},
                  {{"decoded_to_16_bits"}},
                  {{"zero_point_off_by_one", kMisread},
                   {"groups_ignored", {"argument ignored"}},
                   {"zero_point_scaled_in_16_bits", {"unknown"}},
                   {"subnormal_scales_flushed", {"underflow"}}});

const bool kAwqProduct =
    plant_product({"awq", R"({"w_format": "awq", "dtypes": ["bf16", "f32"]})"}, {{"by_blocks"}},
                  {{"columns_in_plain_order", {"argument misread", "misplaced"}},
                   {"zero_points_ignored", {"argument ignored"}}});

const bool kGgufProduct =
    plant_product({"q4_0", R"({"w_format": "q4_0", "dtypes": "f32"})"}, {{"by_blocks"}},
                  {{"nibbles_interleaved", kMisread},
                   {"sign_of_scale_lost", kMisread},
                   {"scales_in_bf16", {"narrow operand"}}});

const bool kGroupedProduct = plant({
    .op = "grouped_quantized_linear",
    .signature = kOperands + "Tensor ids, " + kSettings,
    .kernel = boxed(grouped_quantized_linear),
    .sound = {},
    .faults = {{"scales_of_first_expert", kMisread}, {"padding_takes_expert_0", kMisread}},
    .format = {"mxfp4", R"({"w_format": "mxfp4", "padding_rows": true, "dtypes": "bf16"})"},
});

bool plant_decoder(const std::string& format, const std::vector<Fault>& faults) {
  return plant(
      {"dequantize",
       "(Tensor codes, Tensor? scales, str format, ScalarType dtype, Tensor? tensor_scale, "
       "Tensor? zeros, Tensor? groups) -> Tensor",
       boxed(dequantize_blocks),
       {},
       faults,
       {format, R"({"format": ")" + format + R"("})"}});
}

const bool kMxDecoder = plant_decoder("mxfp4", {{"nan_scale_as_zero", {"special value"}}});
const bool kInt8Decoder = plant_decoder("int8_channel", {{"lowest_code_clamped", kMisread}});
const bool kKQuantDecoder = plant_decoder("q4_k", {{"top_scale_bits_dropped", {"unknown"}}});

}  // namespace
}  // namespace guardbit::audit
