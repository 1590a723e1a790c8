// What every backend of the MoE ops calls first. No check reads a tensor's values.
#pragma once

#include "kernels/moe/moe.h"
#include "kernels/moe/scaling.h"

namespace guardbit {

/// The id of a slot that has no expert.
inline constexpr int64_t kNoExpert = -1;

struct ExpertMatmulSizes {
  int64_t tokens;
  int64_t slots;
  int64_t experts;
  int64_t n;
  int64_t k;
  /// kNone unless the weights are f16: bf16 has the range of f32.
  Scaling scaling;
};

struct MoeFfnSizes {
  int64_t tokens;
  int64_t slots;
  int64_t experts;
  int64_t hidden;
  int64_t intermediate;
  /// kNone unless the weights are f16.
  Scaling scaling;
};

enum class Scoring { kSoftmax, kSigmoid };

struct RouteSizes {
  int64_t tokens;
  int64_t experts;
  Scoring scoring;
};

/// Reads the `scaling` option of `op`.
Scaling parse_scaling(std::string_view op, std::string_view scaling);

/// Checks the arguments of expert_matmul.
ExpertMatmulSizes check_expert_matmul(const at::Tensor& h, const at::Tensor& w,
                                      const at::Tensor& ids, std::string_view scaling);

/// Checks the arguments of moe_ffn.
MoeFfnSizes check_moe_ffn(const at::Tensor& x, const at::Tensor& gate, const at::Tensor& up,
                          const at::Tensor& down, const at::Tensor& ids, const at::Tensor& weights,
                          std::string_view scaling);

/// Checks the arguments of route.
RouteSizes check_route(const at::Tensor& logits, int64_t k, std::string_view scoring);

}  // namespace guardbit
