// expert_matmul and moe_ffn on CUDA. The host never learns how many pairs an expert has.
#include "kernels/moe/cuda.h"

#include <algorithm>

#include "kernels/cuda/glue.h"
#include "kernels/cuda/ops.h"
#include "kernels/moe/front.h"
#include "kernels/observer.h"

namespace guardbit::cuda {
namespace {

/// The tensor if its rows suit 16-byte accesses, and otherwise a copy with rows padded by zeros.
at::Tensor with_aligned_rows(const at::Tensor& tensor) {
  const int64_t depth = tensor.size(-1);
  const at::IntArrayRef outer = tensor.strides().slice(0, tensor.dim() - 1);
  if (depth % 8 == 0 && tensor.stride(-1) == 1 && is_aligned(tensor) &&
      std::ranges::all_of(outer, [](int64_t stride) { return stride % 8 == 0; })) {
    return tensor;
  }
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape.back() = padded_length(depth);
  at::Tensor padded = tensor.new_zeros(shape);
  padded.narrow(-1, 0, depth).copy_(tensor);
  return padded;
}

/// The left operand of a product.
struct Rows {
  at::Tensor values;
  /// Undefined if they are not scaled.
  at::Tensor unscale;
  int pairs_per_row = 1;
};

/// Brings dense f32 rows to the weights' dtype.
Rows stage_rows(const Queue& queue, const at::Tensor& rows, at::ScalarType dtype, Scaling scaling) {
  if (dtype == at::kFloat) return {with_aligned_rows(rows), {}};
  const int64_t stride = padded_length(rows.size(1));
  Rows staged{scratch(rows, {rows.size(0), stride}, dtype), rows.new_empty({rows.size(0)})};
  const at::Tensor largest = scaling == Scaling::kTensor ? rows.new_zeros({1}) : at::Tensor();
  launch_staging(queue, dtype_of(dtype),
                 {.rows = rows.const_data_ptr<float>(),
                  .count = rows.size(0),
                  .depth = rows.size(1),
                  .scaling = scaling,
                  .largest = largest.defined() ? largest.data_ptr<float>() : nullptr,
                  .staged = staged.values.data_ptr(),
                  .stride = stride,
                  .unscale = staged.unscale.data_ptr<float>()});
  return staged;
}

/// The pairs of one call, sorted by expert on the device.
class GroupedPairs {
 public:
  GroupedPairs(std::string_view op, const Queue& queue, const at::Tensor& ids,
               const at::Tensor& weights)
      : queue_(queue), ids_(ids.contiguous()) {
    const int64_t experts = weights.size(0);
    constexpr int64_t kLimit = int64_t{1} << 30;
    TORCH_CHECK_VALUE(ids.numel() < kLimit && experts < kLimit, op,
                      ": CUDA takes fewer than 2^30 ids and experts, got ", ids.numel(), " and ",
                      experts);
    groups_ = plan_groups(queue, dtype_of(weights), ids.numel(), experts);
    const int64_t band_words = groups_.tiles * (sizeof(Band) / sizeof(int));
    tables_ = scratch(ids, {band_words + ids.numel() + experts + 2}, at::kInt);
    groups_.bands = static_cast<Band*>(tables_.data_ptr());
    groups_.order = tables_.data_ptr<int>() + band_words;
    launch_group(queue, this->ids(), experts, groups_, groups_.order + ids.numel());
  }

  ExpertIds ids() const {
    return {ids_.const_data_ptr(), ids_.scalar_type() == at::kLong, static_cast<int>(ids_.numel())};
  }

  /// Each pair's row times its expert's weights, as f32 [pairs, N].
  at::Tensor multiply(const Rows& rows, const at::Tensor& weights) const {
    const at::Tensor w = with_aligned_rows(weights);
    at::Tensor out = scratch(w, {ids_.numel(), w.size(1)}, at::kFloat);
    const ExpertProduct product{
        .groups = groups_,
        .rows = rows.values.const_data_ptr(),
        .row_stride = rows.values.stride(0),
        .pairs_per_row = rows.pairs_per_row,
        .unscale = rows.unscale.defined() ? rows.unscale.const_data_ptr<float>() : nullptr,
        .weights = w.const_data_ptr(),
        .expert_stride = w.stride(0),
        .weight_stride = w.stride(1),
        .columns = w.size(1),
        .depth = w.size(2),
        .out = out.data_ptr<float>()};
    if (w.scalar_type() == at::kFloat) {
      launch_f32_product(queue_, product);
    } else {
      launch_tensor_product(queue_, dtype_of(w), product);
    }
    return out;
  }

 private:
  Queue queue_;
  at::Tensor ids_, tables_;
  Groups groups_{};
};

void announce_product(const at::Tensor& weights) {
  announce_path(weights.scalar_type() == at::kFloat ? "fma" : "tensor_cores");
}

at::Tensor expert_matmul(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids,
                         std::string_view scaling) {
  const ExpertMatmulSizes sizes = check_expert_matmul(h, w, ids, scaling);
  const CallScope scope(h);
  announce_product(w);
  if (sizes.tokens == 0) return h.new_empty({0, sizes.slots, sizes.n});

  const GroupedPairs pairs("expert_matmul", scope.queue(), ids, w);
  const Rows rows = stage_rows(scope.queue(), matrix(dense(h), ids.numel(), sizes.k),
                               w.scalar_type(), sizes.scaling);
  return pairs.multiply(rows, w).view({sizes.tokens, sizes.slots, sizes.n});
}

/// silu(gate x) * up x for each pair, staged for the last product.
Rows expand_hidden(const Queue& queue, const GroupedPairs& pairs, const at::Tensor& x,
                   const at::Tensor& gate, const at::Tensor& up, const MoeFfnSizes& sizes) {
  const Rows rows{with_aligned_rows(x), {}, static_cast<int>(sizes.slots)};
  const at::Tensor hidden = pairs.multiply(rows, gate);
  launch_swiglu(queue, hidden.data_ptr<float>(), pairs.multiply(rows, up).const_data_ptr<float>(),
                hidden.numel());
  return stage_rows(queue, hidden, x.scalar_type(), sizes.scaling);
}

at::Tensor moe_ffn(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                   const at::Tensor& down, const at::Tensor& ids, const at::Tensor& weights,
                   std::string_view scaling) {
  const MoeFfnSizes sizes = check_moe_ffn(x, gate, up, down, ids, weights, scaling);
  const CallScope scope(x);
  announce_product(down);
  at::Tensor out = x.new_empty(x.sizes());
  if (sizes.tokens == 0) return out;

  const GroupedPairs pairs("moe_ffn", scope.queue(), ids, down);
  const at::Tensor results =
      pairs.multiply(expand_hidden(scope.queue(), pairs, x, gate, up, sizes), down);
  const at::Tensor routing = weights.contiguous();
  launch_combine(scope.queue(), dtype_of(x),
                 {results.const_data_ptr<float>(), routing.const_data_ptr<float>(), pairs.ids(),
                  sizes.slots, sizes.hidden, out.data_ptr()});
  return out;
}

}  // namespace

void register_moe(torch::Library& library) {
  library.impl("expert_matmul", expert_matmul);
  library.impl("moe_ffn", moe_ffn);
}

}  // namespace guardbit::cuda
