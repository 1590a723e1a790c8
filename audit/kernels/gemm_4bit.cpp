#include <ATen/ops/stack.h>

#include "audit/kernels/arithmetic.h"
#include "kernels/gemm_4bit/codes.h"

namespace guardbit::audit {
namespace {

using Sizes = const std::vector<int64_t>&;
using Text = const std::string&;

// Filled in place, so that a device needs no transfer.
Tensor table_of(const Switches& has, Text quant_type, In beside) {
  const CodeTable& values = quant_type == "nf4" || has["always_nf4"] ? kNf4Table : kFp4Table;
  const at::Device device = has["codebook_left_on_host"] ? at::kCPU : beside.device();
  Tensor table = beside.new_empty({16}, at::TensorOptions(device).dtype(at::kFloat));
  for (int64_t code = 0; code < 16; ++code) table[code].fill_(values[code]);
  return table;
}

Tensor repeated(In x, int64_t times, int64_t count) {
  return x.reshape({-1, 1}).expand({-1, times}).flatten().slice(0, 0, count);
}

Tensor scales_of(const Switches& has, In absmax, Optional bytes, Optional code, Optional offset) {
  if (!bytes) return absmax.flatten();
  if (has["nested_scales_not_decoded"]) return bytes->flatten().to(at::kFloat);
  const int64_t group = has["one_nested_group"] ? bytes->numel() : kNestedBlocksize;
  const Tensor scales = code->index_select(0, bytes->flatten().to(at::kInt)) *
                        repeated(absmax, group, bytes->numel());
  return has["nested_offset_ignored"] ? scales : scales + *offset;
}

Tensor decode(const Switches& has, In packed, Sizes shape, Tensor scales, int64_t blocksize,
              Text quant_type, DType dtype) {
  const int64_t count = shape[0] * shape[1];
  const Tensor flat = packed.reshape(-1).clone(at::MemoryFormat::Contiguous);
  const Tensor bytes = (has["storage_converted"] ? flat.to(at::kByte).repeat(flat.element_size())
                                                 : flat.view(at::kByte))
                           .to(at::kInt);
  Tensors nibbles{bytes.bitwise_right_shift(4), bytes.bitwise_and(15)};
  if (has["nibbles_swapped"]) std::swap(nibbles[0], nibbles[1]);
  const Tensor table = rounded_if(has["codes_in_16_bits"], table_of(has, quant_type, bytes), dtype);
  const Tensor values = table.index_select(0, at::stack(nibbles, 1).flatten().slice(0, 0, count));

  scales = rounded_if(has["scales_in_bf16"], scales, at::kBFloat16);
  Tensor each =
      repeated(scales, has["blocksize_at_least_64"] ? std::max<int64_t>(blocksize, 64) : blocksize,
               count)
          .view(shape);
  if (has["blocks_start_with_rows"]) {
    const Tensor starts = each.slice(1, 0, shape[1], blocksize);
    each = starts.repeat_interleave(blocksize, 1).slice(1, 0, shape[1]);
  }
  return values.view(shape) * each;
}

Tensor dequantize_4bit(const Switches& has, In packed, Sizes shape, In absmax, int64_t blocksize,
                       Text quant_type, DType dtype, Optional bytes, Optional code,
                       Optional offset) {
  const Tensor scales = scales_of(has, absmax, bytes, code, offset);
  return store(has, decode(has, packed, shape, scales, blocksize, quant_type, dtype), dtype);
}

Tensor gemm_4bit(const Switches& has, In a, In packed, Sizes shape, In absmax, int64_t blocksize,
                 Text quant_type, Optional bias, Optional bytes, Optional code, Optional offset) {
  const DType dtype = a.scalar_type();
  const Tensor scales = scales_of(has, absmax, bytes, code, offset);
  const Tensor w = decode(has, packed, shape, scales, blocksize, quant_type, dtype);
  Tensor out = product(has, widened(has, a), rounded_if(has["rounded"], w, dtype), dtype);
  if (bias && !has["bias_ignored"])
    out = rounded_if(has["rounded_before_bias"], out, dtype) + widened(has, *bias);
  return store(has, out, dtype);
}

Pair quantize_4bit(const Switches& has, In w, int64_t blocksize, Text quant_type) {
  const Tensor flat = widened(has, w).flatten();
  // The lanes past a short last block's end hold what shared memory did.
  const Tensor blocks =
      padded(flat, blocksize, has["short_block_reads_on"] ? 1 : 0).view({-1, blocksize});
  Tensor absmax = (has["signed_maximum"] ? blocks : blocks.abs()).amax(1, /*keepdim=*/true);
  absmax = stored_if(has["absmax_in_f16"], absmax, at::kHalf);
  const Tensor divisor = has["epsilon_in_divisor"]   ? absmax + 1e-8
                         : has["zero_block_divides"] ? absmax
                                                     : absmax.clamp_min(kSmallestScale);
  const Tensor shares = has["reciprocal"] ? blocks * divisor.reciprocal() : blocks / divisor;
  const Tensor even = padded(shares.flatten().slice(0, 0, flat.size(0)), 2, 0);
  Tensor distances = even.unsqueeze(1) - table_of(has, quant_type, w);
  if (has["codes_rounded_down"]) distances = distances.masked_fill(distances < 0, kInfinity);
  Tensor codes = distances.abs().argmin(1).view({-1, 2});
  if (has["nibbles_swapped"]) codes = codes.flip(1);
  return {(codes.slice(1, 0, 1) * 16 + codes.slice(1, 1, 2)).to(at::kByte), absmax.flatten()};
}

const std::string kWeight =
    "Tensor packed, int[] shape, Tensor absmax, int blocksize, str quant_type";
const std::string kNested = "Tensor? absmax_8bit, Tensor? absmax_code, Tensor? absmax_offset";

const bool kGemm4bit = plant({
    .op = "gemm_4bit",
    .signature = "(Tensor a, " + kWeight + ", Tensor? bias, " + kNested + ") -> Tensor",
    .kernel = boxed(gemm_4bit),
    .sound = {{"rounded", "reversed"}},
    .faults = {{"nibbles_swapped", {"argument misread"}},
               {"nested_scales_not_decoded", {"argument misread"}},
               {"nested_offset_ignored", {"argument ignored"}},
               {"one_nested_group", {"argument misread"}},
               {"storage_converted", {"argument misread"}},
               {"always_nf4", {"argument ignored", "argument misread"}, kOneRow},
               {"blocks_start_with_rows", {"argument misread"}},
               {"bias_ignored", {"argument ignored"}, kOneRow},
               {"bias_ignored", {"argument ignored"}, kFrom128Rows},
               {"rounded_before_bias", {"narrow intermediate", "double rounding"}},
               {"scales_in_bf16", {"narrow intermediate", "narrow operand"}},
               {"running_sum_in_16_bits", {"narrow accumulator"}, kOneRow},
               {"tail_dropped", {"dropped tail"}},
               {.name = "codebook_left_on_host", .device = "sim"}},
});

const bool kDequantize = plant({
    .op = "dequantize_4bit",
    .signature = "(" + kWeight + ", ScalarType dtype, " + kNested + ") -> Tensor",
    .kernel = boxed(dequantize_4bit),
    .sound = {},
    .faults = {{"nibbles_swapped", {"argument misread", "misplaced"}},
               {"blocks_start_with_rows", {"argument misread"}},
               {"blocksize_at_least_64", {"argument ignored", "argument misread"}},
               {"storage_converted", {"argument misread"}},
               {"codes_in_16_bits", {"narrow intermediate", "narrow operand", "double rounding"}},
               {"truncating_store", {"truncation"}},
               {"strides_ignored", {"layout"}}},
});

const bool kQuantize = plant({
    .op = "quantize_4bit",
    .signature = "(Tensor w, int blocksize, str quant_type) -> (Tensor, Tensor)",
    .kernel = boxed(quantize_4bit),
    .sound = {{"reciprocal"}},
    .faults = {{"nibbles_swapped", {"argument misread", "misplaced"}},
               {"short_block_reads_on", {"padding counted"}},
               {"signed_maximum", {"formula"}},
               {"absmax_in_f16", {"narrow intermediate", "underflow", "overflow"}},
               {"epsilon_in_divisor", {"formula", "underflow"}},
               {"zero_block_divides", {"special value"}},
               {"codes_rounded_down", {"truncation"}},
               {"strides_ignored", {"layout"}}},
});

const bool kGemm4bitFault = list_faulty_kernel("gemm_4bit", {"gemm_4bit_warns_always"});

}  // namespace
}  // namespace guardbit::audit
