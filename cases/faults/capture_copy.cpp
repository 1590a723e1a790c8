// The fault of TensorRT-LLM's DFlash capture.
#include <torch/library.h>

#include "cases/faults/faulty_kernel.h"
#include "kernels/capture_copy/front.h"
#include "kernels/support.h"

namespace guardbit::faults {
namespace {

// Refuses to convert, even where it is only the residual that promotes the sum.
void capture_strict_dtype(const at::Tensor& buffer, const at::Tensor& hidden,
                          const std::optional<at::Tensor>& residual, int64_t slot) {
  const at::ScalarType source = check_capture_copy(buffer, hidden, residual, slot).sum_dtype;
  TORCH_CHECK_TYPE(source == buffer.scalar_type(), "capture_copy: the source must be ",
                   dtype_name(buffer.scalar_type()), " like the buffer, got ", dtype_name(source));
  capture_copy(buffer, hidden, residual, slot);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(faults, m) {
  m.def(schema_like("capture_copy", "capture_strict_dtype"), capture_strict_dtype);
}

}  // namespace guardbit::faults
