#include <ATen/ops/zeros.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <utility>

#include "kernels/capture_copy/front.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {

LayerCapture::LayerCapture(std::vector<int64_t> layers, int64_t max_tokens, int64_t width,
                           at::TensorOptions options)
    : layers_(std::move(layers)), width_(width) {
  std::ranges::sort(layers_);
  TORCH_CHECK_VALUE(!layers_.empty() && std::ranges::adjacent_find(layers_) == layers_.end(),
                    "LayerCapture: layers must be one or more different ids, got ",
                    at::IntArrayRef(layers_));
  int64_t columns = 0;
  TORCH_CHECK_VALUE(max_tokens > 0 && width > 0 &&
                        !c10::mul_overflows(width, static_cast<int64_t>(layers_.size()), &columns),
                    "LayerCapture: max_tokens and width must be sizes of 1 or more, got ",
                    max_tokens, " and ", width);
  const at::ScalarType dtype = options.dtype().toScalarType();
  TORCH_CHECK_TYPE(is_working_dtype(dtype),
                   "LayerCapture: dtype must be float32 or bfloat16 or float16, got ",
                   dtype_name(dtype));
  buffer_ = at::zeros({max_tokens, columns}, options);
}

void LayerCapture::capture(int64_t layer, const at::Tensor& hidden,
                           const std::optional<at::Tensor>& residual) {
  const auto found = std::ranges::find(layers_, layer);
  if (found == layers_.end()) return;
  // The op would take any width that divides the buffer's, and write across slots.
  ArgumentCheck("capture_copy", "buffer", buffer_)
      .shape("hidden", hidden, "[t, H]", {kAnySize, width_});
  capture_copy(buffer_, hidden, residual, found - layers_.begin());

  const at::ScalarType source = sum_dtype(hidden, residual);
  if (source != buffer_.scalar_type() && !noticed_.exchange(true)) {
    announce_notice(c10::str("capture_copy: converting hidden states from ", dtype_name(source),
                             " to the buffer's ", dtype_name(buffer_.scalar_type())));
  }
}

}  // namespace guardbit
