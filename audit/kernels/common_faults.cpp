// Faults in how a kernel reads its arguments or hands back its results, which any op can have.
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/strides.h>

#include <map>

#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {
namespace {

Tensor with_stride(In x, int64_t axis, int64_t stride) {
  std::vector<int64_t> strides = x.strides().vec();
  strides[x.dim() + axis] = stride;
  return x.as_strided(x.sizes(), strides);
}

Tensor as_if_dense(In x) { return x.as_strided(x.sizes(), c10::contiguous_strides(x.sizes())); }

Tensor with_32_bit_offsets(In x) {
  if (x.size(0) * x.stride(0) <= std::numeric_limits<int32_t>::max()) return x;
  Tensors lines;
  for (int64_t i = 0; i < x.size(0); ++i) {
    const int64_t bytes = static_cast<int32_t>(i * x.stride(0)) * x.element_size();
    lines.push_back(at::from_blob(static_cast<char*>(x.data_ptr()) + bytes,
                                  x.slice(0, 0, 1).sizes(), x.strides(), x.options()));
  }
  return at::cat(lines);
}

Tensor misread(const Switches& has, In x) {
  if (has["strides_ignored"]) return as_if_dense(x);
  if (has["inner_stride_ignored"]) return with_stride(x, -1, 1);
  if (has["row_stride_ignored"] && x.stride(-1) == 1) return with_stride(x, -2, x.size(-1));
  if (has["offset_ignored"]) return x.as_strided(x.sizes(), x.strides(), 0);
  if (has["pointer_aligned_down"])
    return x.as_strided(x.sizes(), x.strides(), x.storage_offset() / 8 * 8);
  return has["offsets_in_32_bits"] ? with_32_bit_offsets(x) : x;
}

// The result as it is left by a launch that covers only its first rows.
Tensor written_to(In result, int64_t end) {
  Tensor out = result.new_empty(result.sizes());
  out.slice(0, 0, end).copy_(result.slice(0, 0, end));
  return out;
}

Tensor mishandled(const Switches& has, In result, const Arguments& arguments) {
  if (result.numel() == 0) return result;
  if (has["nothing_written"]) return written_to(result, 0);
  if (has["last_rows_unwritten"]) return written_to(result, whole_tiles(result.size(0), 16));
  if (has["unwritten_past_1024_rows"]) return written_to(result, 1024);
  if (has["zeros_for_small_results"])
    return result.abs().max().item<double>() < 1e-2 ? result.new_zeros(result.sizes()) : result;
  if (has["nan_swallowed"]) return result.masked_fill(result.isnan(), 0);
  if (has["input_as_scratch"]) arguments[0].toTensor().zero_();
  if (has["in_place"]) return arguments[0].toTensor().copy_(result);
  if (has["output_buffer_reused"]) {
    static Tensor buffer;
    if (!buffer.defined() || !buffer.is_same_size(result) || buffer.dtype() != result.dtype())
      buffer = result;
    return buffer.copy_(result);
  }
  return result;
}

}  // namespace

Tensors call_with_common_faults(const SwitchedKernel& switched, const Switches& has,
                                Arguments arguments) {
  if (has.on.empty()) return switched.kernel(has, arguments);
  const auto is_tensor = [](const c10::IValue& x) { return x.isTensor(); };
  // The first argument that is only read, and the last tensor.
  const auto source = std::find_if(arguments.begin() + (switched.op == "capture_copy" ? 1 : 0),
                                   arguments.end(), is_tensor);
  if (source->toTensor().numel() == 0) return switched.kernel(has, arguments);
  c10::IValue& last = *std::find_if(arguments.rbegin(), arguments.rend(), is_tensor);
  *source = misread(has, source->toTensor());
  if (has["last_strides_ignored"]) last = as_if_dense(last.toTensor());
  if (has["needless_warning"]) {
    TORCH_WARN("autocast is on for a device that this call does not use");
  }

  // Both caches take memory that is the same for memory that holds the same.
  static Tensor cached_for;
  static Tensors cache;
  if (has["stale_weight"]) {
    if (!std::exchange(cached_for, last.toTensor()).is_same(last.toTensor()))
      cache = {last.toTensor().clone()};
    last = cache[0];
  }
  Tensors results = switched.kernel(has, arguments);
  if (has["earlier_result"]) {
    if (!std::exchange(cached_for, source->toTensor()).is_same(source->toTensor())) cache = results;
    for (size_t i = 0; i < results.size(); ++i) results[i] = cache[i].clone();
  }
  for (Tensor& result : results) result = mishandled(has, result, arguments);
  return results;
}

}  // namespace guardbit::audit
