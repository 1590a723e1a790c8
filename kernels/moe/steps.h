// The MoE ops as the CPU and portable paths share them: staging, scaling back and combining.
#pragma once

#include "kernels/moe/front.h"

namespace guardbit {

/// The steps that a path must or may do in its own way, for one assignment of t*U slots to experts.
class Experts {
 public:
  virtual ~Experts() = default;
  /// f32 [t*U, N]: each slot's row of dense f32 `x` times its expert's w [N,K]; zeros for id -1.
  /// `x` has a row for each slot, or one for each token.
  virtual at::Tensor multiply(const at::Tensor& x, const at::Tensor& w) const = 0;
  /// silu(gate) * up, which may overwrite `gate`.
  virtual at::Tensor swiglu(at::Tensor gate, const at::Tensor& up) const = 0;
  /// The same product as `multiply` for an `h` with a row for each slot, which is first scaled and
  /// rounded to the dtype of w, as a 16-bit matrix unit needs it.
  virtual at::Tensor staged_product(const at::Tensor& h, const at::Tensor& w,
                                    Scaling scaling) const;
  /// [t, H]: the sum in slot order of f32 `results` [t,U,H] times `weights` [t,U], rounded once.
  /// It may overwrite `results`.
  virtual at::Tensor add_slots(const at::Tensor& results, const at::Tensor& weights,
                               at::ScalarType dtype) const;
};

/// expert_matmul, for checked arguments with one token or more.
at::Tensor run_expert_matmul(const Experts& experts, const ExpertMatmulSizes& sizes,
                             const at::Tensor& h, const at::Tensor& w);

/// moe_ffn, for checked arguments with one token or more.
at::Tensor run_moe_ffn(const Experts& experts, const MoeFfnSizes& sizes, const at::Tensor& x,
                       const at::Tensor& gate, const at::Tensor& up, const at::Tensor& down,
                       const at::Tensor& ids, const at::Tensor& weights);

}  // namespace guardbit
