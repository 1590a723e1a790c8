#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {
namespace {

Tensor linear(const Switches& has, In x, In w) {
  const DType dtype = x.scalar_type();
  const Tensor a = widened(has, x);
  const Tensor b = widened(has, w);
  const auto part = [&](int64_t start, int64_t stop) {
    return product(has, a.slice(1, start, stop), b.slice(1, start, stop), dtype);
  };
  const int64_t size = x.size(1);
  Tensor out = part(0, size);
  if (has["halves_stored_in_f16"] && dtype == at::kHalf)
    out = stored_if(true, part(0, size / 2), dtype) + stored_if(true, part(size / 2, size), dtype);
  if (has["last_tile_overlaps"] && size > 32 && size % 32 != 0)
    out = part(0, whole_tiles(size, 32)) + part(size - 32, size);
  if (has["subnormals_flushed"]) out = out.masked_fill(out.abs() < 0x1p-14, 0);
  if (has["stored_transposed"]) out = out.t().reshape(out.sizes());
  if (has["order_varies"]) {
    static int calls = 0;
    if (++calls % 3 == 0) out = part(0, size / 2) + part(size / 2, size);
  }
  if (has["nan_leaks_to_next_row"]) out = out + 0 * out.roll(1, 0);
  return store(has, out, dtype);
}

const bool kLinear = plant({
    .op = "linear",
    .signature = "(Tensor x, Tensor w) -> Tensor",
    .kernel = boxed(linear),
    .sound = {{"split", "reversed"}, {"float64"}},
    .faults = {{"truncating_store", {"truncation"}},
               {"truncating_store", {"truncation"}, kOneRow},
               {"ties_away", {"tie rule"}},
               {"ties_away", {"tie rule"}, kWholeTiles},
               {"bf16_by_way_of_f16", {"double rounding", "underflow"}},
               {"partial_sums_in_16_bits", {"narrow accumulator"}},
               {"partial_sums_in_16_bits", {"narrow accumulator"}, kWide},
               {"running_sum_in_16_bits", {"narrow accumulator"}},
               {"halves_stored_in_f16", {"narrow accumulator", "overflow"}},
               {"tf32", {"narrow operand"}},
               {"tf32", {"narrow operand"}, kWholeTiles},
               {"operands_in_bf16", {"narrow operand"}, kFloat16},
               {"subnormals_flushed", {"underflow"}, kFloat16},
               {"tail_dropped", {"dropped tail"}},
               {"last_term_dropped", {"dropped tail"}, kAligned},
               {"last_tile_overlaps", {"unknown"}},
               {"stored_transposed", {"misplaced", "layout"}},
               {"nan_leaks_to_next_row", {"special value"}},
               {"order_varies"},
               {"strides_ignored", {"layout"}},
               {"last_strides_ignored", {"layout"}},
               {"offsets_in_32_bits", {"layout"}},
               {"last_rows_unwritten", {"unwritten"}},
               {"nothing_written", {"unwritten"}},
               {"zeros_for_small_results", {"scale", "underflow"}},
               {"stale_weight", {"stale"}},
               {"earlier_result", {"stale"}},
               {"input_as_scratch"},
               {"output_buffer_reused"},
               {"needless_warning"}},
});

}  // namespace
}  // namespace guardbit::audit
