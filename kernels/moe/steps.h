// The MoE ops as the CPU and portable paths share them: staging, scaling back and combining.
#pragma once

#include "kernels/moe/front.h"

namespace guardbit {

/// The part that each path does in its own way, for one assignment of t*U slots to experts.
class Experts {
 public:
  virtual ~Experts() = default;
  /// f32 [t*U, N]: each slot's row of dense f32 `x` times its expert's w [N,K]; zeros for id -1.
  /// `x` has a row for each slot, or one for each token.
  virtual at::Tensor multiply(const at::Tensor& x, const at::Tensor& w) const = 0;
  /// silu(gate) * up, which may overwrite `gate`.
  virtual at::Tensor swiglu(at::Tensor gate, const at::Tensor& up) const = 0;
};

/// expert_matmul, for checked arguments with one token or more.
at::Tensor run_expert_matmul(const Experts& experts, const ExpertMatmulSizes& sizes,
                             const at::Tensor& h, const at::Tensor& w);

/// moe_ffn, for checked arguments with one token or more.
at::Tensor run_moe_ffn(const Experts& experts, const MoeFfnSizes& sizes, const at::Tensor& x,
                       const at::Tensor& gate, const at::Tensor& up, const at::Tensor& down,
                       const at::Tensor& ids, const at::Tensor& weights);

}  // namespace guardbit
