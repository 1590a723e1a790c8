#include "audit/kernels/arithmetic.h"

#include <ATen/ops/constant_pad_nd.h>

namespace guardbit::audit {
namespace {

// Adds up part(start, stop) over `size` terms.
Tensor reduce(const Switches& has, int64_t size, DType working,
              const std::function<Tensor(int64_t, int64_t)>& part) {
  if (has["tail_dropped"]) size = whole_tiles(size, 32);
  if (has["last_term_dropped"]) size = std::max<int64_t>(size - 1, 1);
  if (has["only_65536_terms"]) size = std::min<int64_t>(size, 65536);
  const bool narrow_parts = has["partial_sums_in_16_bits"];
  const bool narrow_total = has["running_sum_in_16_bits"];
  const int64_t step = narrow_parts                   ? (size + 3) / 4
                       : narrow_total || has["split"] ? std::max<int64_t>(16, size / 32)
                                                      : size;
  if (step >= size) return part(0, size);
  Tensor total;
  for (int64_t k = 0; k < size; k += step) {
    const Tensor next = rounded_if(narrow_parts, part(k, std::min(k + step, size)), working);
    total = rounded_if(narrow_total, k == 0 ? next : total + next, working);
  }
  return total;
}

}  // namespace

Tensor widened(const Switches& has, In x) {
  return x.to(has["float64"] ? at::kDouble : at::kFloat, /*non_blocking=*/false, /*copy=*/true,
              at::MemoryFormat::Contiguous);
}

Tensor rounded(In x, DType dtype) {
  const Tensor narrow = stored_if(true, x, dtype);
  return dtype == at::kHalf ? narrow.where(x.abs() <= 65504, x) : narrow;
}

Tensor truncated(In x, int bits) {
  return x.contiguous().view(at::kInt).bitwise_and(-(1 << (24 - bits))).view(at::kFloat);
}

Tensor store(const Switches& has, In x, DType dtype) {
  if (has["flushing"]) return x.masked_fill(x.abs() < 0x1p-126, 0).to(dtype);
  if (dtype != at::kHalf && dtype != at::kBFloat16) return x.to(dtype);
  const int bits = dtype == at::kHalf ? 11 : 8;
  if (has["truncating_store"]) return truncated(x, bits).to(dtype);
  if (has["ties_away"])
    return x.contiguous()
        .view(at::kInt)
        .bitwise_or(1)
        .view(at::kFloat)
        .where(x.isfinite(), x)
        .to(dtype);
  return rounded_if(has["bf16_by_way_of_f16"], x, at::kHalf).to(dtype);
}

Tensor padded(In x, int64_t tile, double filling) {
  return at::constant_pad_nd(x, {0, (tile - x.size(-1) % tile) % tile}, filling);
}

Tensor row_sum(const Switches& has, In x, DType working) {
  const Tensor terms = has["reversed"] ? x.flip(-1) : x;
  return reduce(has, x.size(-1), working, [&](int64_t start, int64_t stop) {
    return terms.slice(-1, start, stop).sum(-1, /*keepdim=*/true);
  });
}

Tensor product(const Switches& has, In a, In b, DType working) {
  const auto operand = [&](In x) {
    if (has["tf32"] && working == at::kFloat) return truncated(x, 11);
    return has["reversed"] ? x.flip(-1) : rounded_if(has["operands_in_bf16"], x, at::kBFloat16);
  };
  const Tensor left = operand(a);
  const Tensor right = operand(b);
  return reduce(has, a.size(-1), working, [&](int64_t start, int64_t stop) {
    return left.slice(-1, start, stop).matmul(right.slice(-1, start, stop).mT());
  });
}

}  // namespace guardbit::audit
