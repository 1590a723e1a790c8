// ggml's ops. Each array has its tokens first, whatever order ggml keeps it in.
#pragma once

#include <optional>
#include <string_view>

#include "reference/ggml/narrow.h"

namespace guardbit::reference::ggml {

inline constexpr const char* kNarrowResult = "result to bfloat16";

/// x[M, B, G, R, K] times w[B × G, N, K]. R heads share each matrix.
Array mul_mat(const Array& x, const Matrices& w);

/// Each token's x[t, U or 1, K] times the U different experts of w[E, N, K] that `ids` name.
Array mul_mat_id(const Array& x, const Matrices& w, const Array& ids);

/// What turns scores [M, B, H, N] into probabilities.
struct Softening {
  double scale = 1;
  std::optional<Array> mask;   ///< [M, N], added.
  double max_bias = 0;         ///< Unless 0, each head multiplies the mask by its ALiBi slope.
  std::optional<Array> sinks;  ///< For each head, one more score that takes a share.
};

Array soft_max(const Array& x, const Softening& how);

inline constexpr const char* kNarrowScores = "scores in float16";
/// An intermediate: the weighted values before they are divided by the sum of the weights.
inline constexpr const char* kUnnormalisedSum = "unnormalised sum";

/// q[Lq, B, G, R, D] on k and v [B × G, Lk, D]. Unless `softcap` is 0, it limits the scores.
Array flash_attn_ext(const Array& q, const Matrices& k, const Matrices& v, double softcap,
                     const Softening& how);

struct Rotation {
  int64_t n_dims = 0;  ///< The channels after these stay as they are.
  bool neox = false;   ///< A pair is channel i and i + n_dims / 2, and not two neighbours.
  double freq_base = 10000;
  double freq_scale = 1;
  double attn_factor = 1;
  double ext_factor = 0;  ///< This and the rest are YaRN's.
  double n_ctx_orig = 0;
  double beta_fast = 32;
  double beta_slow = 1;
};

/// A rounding point: the ratio of two frequencies is rounded, and multiplied up to each.
inline constexpr const char* kFrequencyRatio = "ratio of frequencies";

/// x[t, B, H, D] at positions[t]. Each frequency is divided by its factor, if there are any.
Array rope(const Array& x, const Array& positions, const std::optional<Array>& factors,
           const Rotation& how);

/// A rounding point: erf by formula 7.1.26 of Abramowitz and Stegun.
inline constexpr const char* kApproximateErf = "approximate erf";

/// function(gate) × up. Only "swiglu_oai" has an `alpha` and a `limit`.
Array glu(std::string_view function, const Array& gate, const Array& up, double alpha,
          double limit);

}  // namespace guardbit::reference::ggml
