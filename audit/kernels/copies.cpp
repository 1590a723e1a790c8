// cast and capture_copy, whose results are exact.
#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {
namespace {

// To float32, with the last bit set if anything was lost, so that a second rounding is as the
// first.
Tensor round_to_odd(In x) {
  const Tensor nearest = x.to(at::kFloat);
  const Tensor back = nearest.to(at::kDouble);
  const Tensor bits = nearest.view(at::kInt) - (back.abs() > x.abs()).to(at::kInt);
  return bits.bitwise_or(1).view(at::kFloat).where((back != x).logical_and(x.isfinite()), nearest);
}

// The well-known rounding of float32 to bfloat16 in integers, without its test for NaN.
Tensor round_bits(In x) {
  const Tensor bits = x.view(at::kInt);
  const Tensor odd = bits.bitwise_right_shift(16).bitwise_and(1);
  return truncated((bits + odd + 0x7FFF).view(at::kFloat), 8);
}

Tensor cast(const Switches& has, In source, DType dtype) {
  Tensor x = source.contiguous();
  if (dtype == at::kDouble || dtype == at::kFloat) {
    if (!has["subnormal_sources_flushed"] || source.scalar_type() != at::kHalf)
      return x.to(dtype, /*non_blocking=*/false, /*copy=*/true);
    return x.masked_fill(x.abs() < 0x1p-14, 0).to(dtype);
  }
  const bool careful = x.scalar_type() == at::kDouble && !has["f64_by_way_of_f32"];
  x = careful ? round_to_odd(x) : x.to(at::kFloat);

  const bool fp8 = c10::isFloat8Type(dtype);
  if (fp8) x = rounded_if(has["fp8_by_way_of_f16"], x, at::kHalf);
  if (dtype == at::kFloat8_e4m3fn) {
    if (has["saturating"]) x = x.clamp(-448, 448);
    if (has["e4m3_ends_at_240"]) x = x.clamp(-240, 240);
  }
  if (dtype == at::kHalf) {
    if (has["f16_saturates"]) x = x.clamp(-65504, 65504);
    if (has["f16_overflows_early"]) x = x.where(x.abs() <= 65504, x * kInfinity);
    if (has["subnormals_flushed"]) x = x.masked_fill(x.abs() < 0x1p-14, 0);
  }
  if (has["carry_out_of_nan"] && source.scalar_type() == at::kFloat && dtype == at::kBFloat16)
    x = round_bits(x);
  Tensor out = store(has, x, dtype);
  if (has["scalar_tail_truncates"]) {
    const auto tail = [](In y) { return y.view(-1).slice(0, y.numel() / 16 * 16); };
    tail(out).copy_(store({{"truncating_store"}}, tail(x), dtype));
  }
  return out;
}

Tensors capture_copy(const Switches& has, In buffer, In hidden, Optional residual, int64_t slot) {
  const DType dtype = buffer.scalar_type();
  Tensor sum = widened(has, hidden);
  if (residual && !has["residual_ignored"]) {
    const DType promoted = c10::promoteTypes(hidden.scalar_type(), residual->scalar_type());
    const auto term = [&](In x) { return stored_if(has["converted_before_adding"], x, dtype); };
    sum = term(sum) + term(widened(has, *residual));
    sum = stored_if(!has["sum_not_rounded"], sum, promoted);
    if (has["added_in_place"]) hidden.copy_(sum);
  }
  const int64_t width = hidden.size(1);
  if (has["slot_ignored"]) slot = 0;
  const Tensor columns = buffer.slice(1, slot * width, (slot + 1) * width);
  if (has["spare_rows_cleared"]) columns.zero_();
  if (has["vector_overruns_slot"])
    sum = padded(sum, 8, 0).slice(1, 0, buffer.size(1) - slot * width);
  if (has["tail_not_copied"]) sum = sum.slice(1, 0, whole_tiles(width, 8));
  buffer.narrow(0, 0, hidden.size(0))
      .narrow(1, slot * width, sum.size(1))
      .copy_(store(has, sum, dtype));
  return {};
}

const bool kCast = plant({
    .op = "cast",
    .signature = "(Tensor x, ScalarType dtype) -> Tensor",
    .kernel = boxed(cast),
    .sound = {{"saturating", "flushing"}},
    .faults = {{"truncating_store", {"truncation"}},
               {"scalar_tail_truncates", {"truncation"}},
               {"ties_away", {"tie rule"}},
               {"ties_away", {"tie rule"}, kAligned},
               {"f64_by_way_of_f32", {"double rounding"}},
               {"fp8_by_way_of_f16", {"double rounding"}},
               {"f16_saturates", {"overflow", "special value"}},
               {"f16_overflows_early", {"overflow"}},
               {"e4m3_ends_at_240", {"overflow"}},
               {"subnormals_flushed", {"underflow"}},
               {"subnormal_sources_flushed", {"underflow"}},
               {"carry_out_of_nan", {"special value"}},
               {"offset_ignored", {"layout"}},
               {"pointer_aligned_down", {"layout"}},
               {"strides_ignored", {"layout"}},
               {"unwritten_past_1024_rows", {"unwritten"}}},
});

const bool kCaptureCopy = plant({
    .op = "capture_copy",
    .signature = "(Tensor(a!) buffer, Tensor hidden, Tensor? residual, int slot) -> ()",
    .kernel = boxed(capture_copy),
    .sound = {},
    .faults = {{"truncating_store", {"truncation"}},
               {"truncating_store", {"truncation"}, kFrom128Rows},
               {"sum_not_rounded", {"unknown"}},
               {"converted_before_adding", {"narrow operand", "double rounding"}},
               {"residual_ignored", {"argument ignored"}},
               {"slot_ignored", {"argument ignored", "misplaced"}},
               {"tail_not_copied", {"dropped tail", "unwritten"}},
               {"vector_overruns_slot"},
               {"spare_rows_cleared"},
               {"added_in_place"},
               {"inner_stride_ignored", {"layout"}},
               {"last_strides_ignored", {"layout"}},
               {"offsets_in_32_bits", {"layout"}}},
});

const bool kCaptureFault = list_faulty_kernel("capture_copy", {"capture_strict_dtype"});

}  // namespace
}  // namespace guardbit::audit
