#include "kernels/bf16_product.h"

#include <ATen/Parallel.h>

#include "kernels/cpu_target.h"
#include "kernels/support.h"

namespace guardbit {

bool multiplies_in_bf16(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kBFloat16 && has_bf16_products();
}

std::vector<simd::Bf16Row> bf16_rows(const at::Tensor& x, const at::Tensor& out) {
  const auto* inputs = static_cast<const uint16_t*>(x.const_data_ptr());
  auto* outputs = out.data_ptr<float>();
  std::vector<simd::Bf16Row> rows(x.size(0));
  for (int64_t row = 0; row < x.size(0); ++row)
    rows[row] = {inputs + row * x.stride(0), outputs + row * out.stride(0)};
  return rows;
}

void multiply_bf16(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& out) {
  const std::vector<simd::Bf16Row> rows = bf16_rows(x, out);
  const at::Tensor dense = weight.stride(1) == 1 ? weight : weight.contiguous();
  const simd::Matrix matrix = as_matrix(dense);
  at::parallel_for(0, matrix.rows, grain_size(x.numel()), [&](int64_t begin, int64_t end) {
    simd::multiply_bf16(rows, matrix, {begin, end});
  });
}

}  // namespace guardbit
