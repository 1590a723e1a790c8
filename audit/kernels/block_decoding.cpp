#include "audit/kernels/block_decoding.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

namespace guardbit::audit {
namespace {

Tensor low_nibbles(In bytes) { return bytes.bitwise_and(15).to(at::kLong); }
Tensor high_nibbles(In bytes) { return bytes.bitwise_right_shift(4).to(at::kLong); }
Tensor as_float16(In bytes) { return bytes.contiguous().view(at::kHalf).to(at::kFloat); }

// The eight nibbles of each int32, along a new last axis.
Tensor nibbles_of_words(const Switches& has, In words, bool in_awq_order) {
  const Tensor places = in_awq_order && !has["columns_in_plain_order"]
                            ? at::tensor({0, 4, 1, 5, 2, 6, 3, 7})
                            : at::arange(8, at::kInt);
  return words.unsqueeze(-1).bitwise_right_shift(4 * places).bitwise_and(15).to(at::kFloat);
}

Tensor fp4_values(const Switches& has, In bytes) {
  Tensors halves{low_nibbles(bytes), high_nibbles(bytes)};
  if (has["nibbles_swapped"]) std::swap(halves[0], halves[1]);
  const float least = has["subnormal_code_flushed"] ? 0 : 0.5;
  const Tensor sizes = at::tensor({0.F, least, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F});
  return at::cat({sizes, -sizes}).take(at::stack(halves, -1).flatten(-2));
}

Tensor unswizzled(In scales) {
  return scales.reshape({scales.size(0) / 128, scales.size(1) / 4, 32, 4, 4})
      .permute({0, 3, 2, 1, 4})
      .reshape(scales.sizes());
}

// From one entry for each block to one for each element.
Tensor spread(In by_block, int64_t block, In elements, Optional groups = std::nullopt) {
  const Tensor in_order = at::arange(elements.size(1)).floor_divide(block);
  return by_block.slice(0, 0, elements.size(0))
      .index_select(1, groups ? groups->to(at::kLong) : in_order);
}

Unpacked with_scales(const Switches& has, In elements, Tensor scales, int64_t block,
                     Optional groups = std::nullopt) {
  const int64_t terms = elements.size(1);
  scales = scales.slice(1, 0, (terms + block - 1) / block);
  if (has["scale_of_next_block"]) scales = scales.roll(-1, 1);
  if (has["scales_inverted"]) scales = scales.reciprocal();
  if (has["scales_in_bf16"]) scales = rounded(scales, at::kBFloat16);
  if (has["subnormal_scales_flushed"]) scales = scales.masked_fill(scales.abs() < 0x1p-14, 0);
  if (has["short_block_takes_previous_scale"] && terms % block != 0 && terms > block)
    scales = at::cat({scales.slice(1, 0, -1), scales.slice(1, -2, -1)}, 1);
  return {elements, spread(scales, block, elements, groups), elements.new_zeros(elements.sizes()),
          block};
}

Unpacked unpack_fp4(const Switches& has, const Packed& packed, bool is_mx) {
  Tensor scales = packed.scales.value().to(at::kFloat);
  if (is_mx) {
    const double bias = has["exponent_bias_128"] ? 128 : 127;
    scales = (scales - bias).exp2().masked_fill(scales == 255, has["nan_scale_as_zero"] ? 0 : NAN);
    return with_scales(has, fp4_values(has, packed.codes), scales, 32);
  }
  if (!has["scales_not_unswizzled"]) scales = unswizzled(scales);
  if (has["subnormal_e4m3_scales_flushed"]) scales = scales.masked_fill(scales < 0x1p-6, 0);
  const Tensor& whole = packed.tensor_scale.value();
  if (!has["tensor_scale_ignored"])
    scales = has["tensor_scale_inverted"] ? scales / whole : scales * whole;
  return with_scales(has, fp4_values(has, packed.codes), scales, 16);
}

Unpacked unpack_int4(const Switches& has, const Packed& packed, bool is_awq) {
  const Tensor nibbles = nibbles_of_words(has, packed.codes, is_awq);
  const Tensor elements = is_awq ? nibbles.flatten(1).t() : nibbles.transpose(0, 1).flatten(1);
  const std::optional<Tensor> groups = has["groups_ignored"] ? std::nullopt : packed.groups;
  Unpacked out = with_scales(has, elements, packed.scales.value().t().to(at::kFloat), 128, groups);
  const Tensor zeros = nibbles_of_words(has, packed.zeros.value(), is_awq).flatten(1).t();
  out.zeros =
      spread(zeros + (is_awq == has["zero_point_off_by_one"] ? 1 : 0), 128, elements, groups);
  if (has["zero_points_ignored"]) out.zeros.fill_(8);
  return out;
}

Unpacked unpack_q4_0(const Switches& has, In codes) {
  const Tensor blocks = codes.unflatten(1, {-1, 18});
  const Tensors halves{low_nibbles(blocks.slice(2, 2)), high_nibbles(blocks.slice(2, 2))};
  const Tensor elements = has["nibbles_interleaved"] ? at::stack(halves, -1) : at::cat(halves, -1);
  Tensor scales = as_float16(blocks.slice(2, 0, 2)).flatten(1);
  if (has["sign_of_scale_lost"]) scales = scales.abs();
  Unpacked out = with_scales(has, elements.flatten(1).to(at::kFloat), scales, 32);
  out.zeros.fill_(8);
  return out;
}

// The offsets are returned as zero points, of a scale of 1.
Unpacked unpack_q4_k(const Switches& has, In codes) {
  const Tensor blocks = codes.unflatten(1, {-1, 144});
  const auto multiples = [&](int64_t which) {
    const Tensor first = blocks.slice(2, 4 + 4 * which, 8 + 4 * which).to(at::kLong);
    const Tensor last = blocks.slice(2, 12, 16);
    const Tensor top =
        has["top_scale_bits_dropped"] ? 0 * first : first.bitwise_right_shift(6) * 16;
    const Tensor rest = (which == 0 ? low_nibbles(last) : high_nibbles(last)) + top;
    return (at::cat({first.bitwise_and(63), rest}, 2) *
            as_float16(blocks.slice(2, 2 * which, 2 * which + 2)))
        .flatten(1);
  };
  const Tensor bytes = blocks.slice(2, 16).unflatten(2, {4, 32});
  const Tensor elements =
      at::stack({low_nibbles(bytes), high_nibbles(bytes)}, 3).flatten(1).to(at::kFloat);
  const Unpacked scaled = with_scales(has, elements, multiples(0), 32);
  return {scaled.values(), elements.new_ones(elements.sizes()), spread(multiples(1), 32, elements),
          32};
}

}  // namespace

Unpacked unpack(const Switches& has, const Packed& packed, std::string_view format) {
  if (format.starts_with("mxfp4") || format.starts_with("nvfp4"))
    return unpack_fp4(has, packed, format[0] == 'm');
  if (format == "gptq" || format == "awq") return unpack_int4(has, packed, format == "awq");
  if (format == "q4_0") return unpack_q4_0(has, packed.codes);
  if (format == "q4_k") return unpack_q4_k(has, packed.codes);
  Tensor elements = packed.codes.to(at::kFloat);
  Tensor scales = packed.scales.value();
  if (format.starts_with("int8")) {
    if (has["lowest_code_clamped"]) elements = elements.clamp_min(-127);
    return with_scales(has, elements, scales, elements.size(1));
  }
  if (has["subnormal_code_flushed"]) elements = elements.masked_fill(elements.abs() < 0x1p-6, 0);
  if (has["scales_read_as_transposed"])
    scales = scales.reshape({scales.size(1), scales.size(0)}).t();
  if (format == "deepseek_weights") scales = scales.repeat_interleave(128, 0);
  return with_scales(has, elements, scales, 128);
}

}  // namespace guardbit::audit
