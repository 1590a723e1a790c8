// capture_copy in ATen ops.
#include <ATen/ops/add.h>
#include <torch/library.h>

#include "kernels/capture_copy/front.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

void capture_copy_portable(const at::Tensor& buffer, const at::Tensor& hidden,
                           const std::optional<at::Tensor>& residual, int64_t slot) {
  const CaptureSizes sizes = check_capture_copy(buffer, hidden, residual, slot);
  const PlainMathScope plain;
  announce_path("portable");
  if (sizes.tokens == 0) return;

  at::Tensor to = buffer.narrow(0, 0, sizes.tokens).narrow(1, sizes.column, sizes.width);
  if (!residual) {
    to.copy_(apart_from(buffer, hidden));
  } else if (sizes.sum_dtype == buffer.scalar_type()) {
    at::add_out(to, apart_from(buffer, hidden), apart_from(buffer, *residual));
  } else {
    // Given a wider output, a backend may skip the rounding to the sum's own dtype.
    to.copy_(hidden.add(*residual));
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CompositeExplicitAutograd, m) {
  m.impl("capture_copy", capture_copy_portable);
}

}  // namespace guardbit
