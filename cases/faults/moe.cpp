// The fault of llama.cpp PRs 25442 and 26223: the matrix path stages h in f16 with no scaling.
#include <torch/library.h>

#include "cases/faults/faulty_kernel.h"
#include "kernels/moe/front.h"

namespace guardbit::faults {
namespace {

std::string_view faulty_scaling(int64_t tokens, int64_t k, std::string_view scaling) {
  const bool matrix_path = tokens >= 32 && k >= 64;
  return matrix_path ? "none" : scaling;
}

at::Tensor expert_matmul_overflow(const at::Tensor& h, const at::Tensor& w, const at::Tensor& ids,
                                  std::string_view scaling) {
  const ExpertMatmulSizes sizes = check_expert_matmul(h, w, ids, scaling);
  return expert_matmul(h, w, ids, faulty_scaling(sizes.tokens, sizes.k, scaling));
}

at::Tensor moe_ffn_overflow(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                            const at::Tensor& down, const at::Tensor& ids,
                            const at::Tensor& weights, std::string_view scaling) {
  const MoeFfnSizes sizes = check_moe_ffn(x, gate, up, down, ids, weights, scaling);
  return moe_ffn(x, gate, up, down, ids, weights,
                 faulty_scaling(sizes.tokens, sizes.intermediate, scaling));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(faults, m) {
  m.def(schema_like("expert_matmul", "moe_f16_overflow", "expert_matmul"), expert_matmul_overflow);
  m.def(schema_like("moe_ffn", "moe_f16_overflow", "moe_ffn"), moe_ffn_overflow);
}

}  // namespace guardbit::faults
