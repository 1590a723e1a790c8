// Launchers of the CUDA kernels of the MoE ops. A "pair" is one (token, slot), numbered t * U + u.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"
#include "kernels/moe/scaling.h"

namespace guardbit::cuda {

/// The dense expert ids of all pairs.
struct ExpertIds {
  const void* data;
  bool is_int64;
  int pairs;
};

/// A run of pairs that share an expert, cut into tiles of rows. Each tile has a copy of its band's
/// record, so that a block finds its work with one load.
struct alignas(16) Band {
  /// -1 for pairs without an expert, -2 for those with an invalid id.
  int expert;
  /// The place of its first pair in Groups::order.
  int first;
  /// 0 in the records that are left over.
  int pairs;
  int first_tile;
};

/// The pairs sorted by expert.
struct Groups {
  int* order;
  Band* bands;
  int tile_rows;
  /// The number of records in `bands`.
  int tiles;
};

/// Chooses tile_rows and tiles, from shapes alone; the caller allocates the rest.
Groups plan_groups(const Queue& queue, DType dtype, int pairs, int experts);

/// Fills `groups`. `scratch` has room for experts + 2 counters.
void launch_group(const Queue& queue, const ExpertIds& ids, int experts, const Groups& groups,
                  int* scratch);

/// Rounds dense f32 rows to 16 bits, each times a scale whose inverse goes to `unscale`.
struct Staging {
  const float* rows;
  int64_t count, depth;
  Scaling scaling;
  /// For Scaling::kTensor: one zeroed number.
  float* largest;
  /// Has `stride` elements a row, which is the depth rounded up to 8; the rest are set to 0.
  void* staged;
  int64_t stride;
  float* unscale;
};

void launch_staging(const Queue& queue, DType dtype, const Staging& staging);

/// out[pair, :] = weights[expert of pair] · rows[pair / pairs_per_row], times that row's unscale
/// unless that is null. Rows of both operands start at 16-byte boundaries, and the depth is a
/// multiple of 8. Pairs without an expert get 0, and those with an invalid id NaN.
struct ExpertProduct {
  Groups groups;
  const void* rows;
  int64_t row_stride;
  int pairs_per_row;
  const float* unscale;
  const void* weights;
  int64_t expert_stride, weight_stride;
  int64_t columns, depth;
  float* out;
};

/// The product in 16-bit operands, on tensor cores.
void launch_tensor_product(const Queue& queue, DType dtype, const ExpertProduct& product);

/// The product in f32, by FMA.
void launch_f32_product(const Queue& queue, const ExpertProduct& product);

/// gate = silu(gate) * up, for `count` values.
void launch_swiglu(const Queue& queue, float* gate, const float* up, int64_t count);

/// out[t, :] = Σ weights[t, u] * results[t, u, :], in slot order and rounded once.
struct Combine {
  const float* results;
  const float* weights;
  ExpertIds ids;
  int64_t slots, columns;
  void* out;
};

void launch_combine(const Queue& queue, DType dtype, const Combine& combine);

}  // namespace guardbit::cuda
