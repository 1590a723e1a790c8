// The scale of a block of 4-bit codes, read in two steps so that the first can run far ahead.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/gemm_4bit/cuda.h"

namespace guardbit::cuda {

struct StoredScale {
  float absmax;
  uint32_t code;
};

template <class Index>
GUARDBIT_DEVICE StoredScale load_scale(const PackedWeight& w, Index block) {
  constexpr int kNestedShift = 8;
  if (w.absmax_8bit == nullptr) return {w.absmax[block], 0};
  return {w.absmax[block >> kNestedShift], w.absmax_8bit[block]};
}

GUARDBIT_DEVICE float decode_scale(const PackedWeight& w, StoredScale stored) {
  if (w.absmax_8bit == nullptr) return stored.absmax;
  return w.absmax_code[stored.code] * stored.absmax + *w.absmax_offset;
}

}  // namespace guardbit::cuda
