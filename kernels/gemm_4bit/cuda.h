// Launchers of the 4-bit CUDA kernels. Matrices are dense and start at a 16-byte boundary.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace guardbit::cuda {

/// A quantised weight in device memory.
struct PackedWeight {
  const uint8_t* codes;
  int64_t rows, depth;
  /// log2 of the block size.
  int block_shift;
  const float* absmax;
  /// These three are null unless the scales are nested.
  const uint8_t* absmax_8bit;
  const float* absmax_code;
  const float* absmax_offset;
  float table[16];
};

/// out[batch, rows] = a[batch, depth] · weightᵀ + bias, where bias may be null.
struct FusedGemm {
  PackedWeight weight;
  const void* a;
  const void* bias;
  void* out;
  int batch;
  /// Whether the 16 values of the codes may be rounded to a 16-bit dtype. No GPU has verified that.
  bool may_round_codes;
};

/// The largest batch that launch_fused_gemm takes.
constexpr int max_fused_batch(DType dtype) { return dtype == DType::kF32 ? 8 : 32; }

/// The most weights that launch_fused_gemm takes; they pack to 8 GiB.
inline constexpr int64_t kMostFusedWeights = int64_t{1} << 34;

/// Multiplies while it decodes; the depth must be a multiple of the block size.
void launch_fused_gemm(const Queue& queue, DType dtype, const FusedGemm& gemm);

/// Writes the decoded weight to `out`, rounded once.
void launch_dequantize(const Queue& queue, DType dtype, const PackedWeight& weight, void* out);

}  // namespace guardbit::cuda
