#include "kernels/capture_copy/front.h"

#include <ATen/MemoryOverlap.h>
#include <torch/library.h>

#include "kernels/dispatch.h"
#include "kernels/support.h"

namespace guardbit {

TORCH_LIBRARY_FRAGMENT(guardbit, m) {
  m.def("capture_copy(Tensor(a!) buffer, Tensor hidden, Tensor? residual, int slot) -> ()");
}

void capture_copy(const at::Tensor& buffer, const at::Tensor& hidden,
                  const std::optional<at::Tensor>& residual, int64_t slot) {
  static const auto op = find_op<decltype(capture_copy)>("guardbit::capture_copy");
  op.call(buffer, hidden, residual, slot);
}

CaptureSizes check_capture_copy(const at::Tensor& buffer, const at::Tensor& hidden,
                                const std::optional<at::Tensor>& residual, int64_t slot) {
  const ArgumentCheck check("capture_copy", "buffer", buffer);
  check.floating("buffer", buffer);
  check.shape("buffer", buffer, "[max_tokens, L*H]", {kAnySize, kPositiveSize});
  check.floating("hidden", hidden);
  check.shape("hidden", hidden, "[t, H]", {kAnySize, kPositiveSize});
  if (residual) {
    check.floating("residual", *residual);
    check.shape("residual", *residual, "[t, H]", hidden.sizes());
  }
  const int64_t tokens = hidden.size(0);
  const int64_t width = hidden.size(1);
  TORCH_CHECK_VALUE(buffer.size(1) % width == 0,
                    "capture_copy: the width of hidden must divide the buffer's ", buffer.size(1),
                    ", got ", width);
  TORCH_CHECK_VALUE(tokens <= buffer.size(0),
                    "capture_copy: hidden must have at most the buffer's ", buffer.size(0),
                    " rows, got ", tokens);
  const int64_t slots = buffer.size(1) / width;
  TORCH_CHECK_INDEX(slot >= 0 && slot < slots, "capture_copy: slot must be in [0, ", slots,
                    "), got ", slot);
  TORCH_CHECK_VALUE(buffer.numel() == 0 || at::has_internal_overlap(buffer) != at::MemOverlap::Yes,
                    "capture_copy: buffer must not repeat elements, got strides ",
                    buffer.strides());
  return {tokens, width, slot * width, sum_dtype(hidden, residual)};
}

at::Tensor apart_from(const at::Tensor& buffer, const at::Tensor& source) {
  if (!source.is_alias_of(buffer) || source.numel() == 0) return source;
  // One arena may hold both, so compare the bytes that they span.
  const auto span = [](const at::Tensor& t) {
    const int64_t last = (t.size(0) - 1) * t.stride(0) + (t.size(1) - 1) * t.stride(1);
    return std::pair(t.storage_offset() * t.element_size(),
                     (t.storage_offset() + last + 1) * t.element_size());
  };
  const auto [buffer_begin, buffer_end] = span(buffer);
  const auto [source_begin, source_end] = span(source);
  return source_begin < buffer_end && buffer_begin < source_end ? source.clone() : source;
}

at::ScalarType sum_dtype(const at::Tensor& hidden, const std::optional<at::Tensor>& residual) {
  return residual ? c10::promoteTypes(hidden.scalar_type(), residual->scalar_type())
                  : hidden.scalar_type();
}

}  // namespace guardbit
