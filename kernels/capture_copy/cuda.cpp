// capture_copy on CUDA.
#include "kernels/capture_copy/cuda.h"

#include "kernels/capture_copy/front.h"
#include "kernels/cuda/glue.h"
#include "kernels/cuda/ops.h"
#include "kernels/observer.h"

namespace guardbit::cuda {
namespace {

StridedMatrix strided(const at::Tensor& m) {
  if (!m.defined()) return {};
  // A source is only read, and asking for its mutable pointer could copy it.
  return {const_cast<void*>(m.const_data_ptr()), dtype_of(m), m.stride(0), m.stride(1)};
}

void capture_copy(const at::Tensor& buffer, const at::Tensor& hidden,
                  const std::optional<at::Tensor>& residual, int64_t slot) {
  const CaptureSizes sizes = check_capture_copy(buffer, hidden, residual, slot);
  const CallScope scope(buffer);
  announce_path("fused");
  if (sizes.tokens == 0) return;

  const at::Tensor first = apart_from(buffer, hidden);
  const at::Tensor second = residual ? apart_from(buffer, *residual) : at::Tensor();
  char* target = static_cast<char*>(buffer.mutable_data_ptr()) +
                 sizes.column * buffer.stride(1) * buffer.element_size();
  launch_capture_copy(scope.queue(),
                      {.target = {target, dtype_of(buffer), buffer.stride(0), buffer.stride(1)},
                       .hidden = strided(first),
                       .residual = strided(second),
                       .sum_type = dtype_of(sizes.sum_dtype),
                       .rows = sizes.tokens,
                       .columns = sizes.width});
}

}  // namespace

void register_capture_copy(torch::Library& library) { library.impl("capture_copy", capture_copy); }

}  // namespace guardbit::cuda
