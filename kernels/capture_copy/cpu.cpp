// capture_copy on the CPU: vectorised, with the rows shared among threads.
#include <ATen/Parallel.h>
#include <torch/library.h>

#include "kernels/capture_copy/front.h"
#include "kernels/capture_copy/simd.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

void capture_copy_cpu(const at::Tensor& buffer, const at::Tensor& hidden,
                      const std::optional<at::Tensor>& residual, int64_t slot) {
  const CaptureSizes sizes = check_capture_copy(buffer, hidden, residual, slot);
  const PlainMathScope plain;
  announce_path("fused");
  if (sizes.tokens == 0) return;

  const at::Tensor first = apart_from(buffer, hidden);
  const at::Tensor second = residual ? apart_from(buffer, *residual) : at::Tensor();
  const simd::Matrix to = as_matrix(buffer.narrow(1, sizes.column, sizes.width));
  const simd::Matrix from = as_matrix(first);
  const simd::Matrix added = residual ? as_matrix(second) : simd::Matrix();
  at::parallel_for(0, sizes.tokens, grain_size(sizes.width), [&](int64_t begin, int64_t end) {
    simd::capture_rows(to, from, residual ? &added : nullptr, {begin, end});
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, CPU, m) { m.impl("capture_copy", capture_copy_cpu); }

}  // namespace guardbit
