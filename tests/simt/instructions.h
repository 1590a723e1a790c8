// The warp-wide and matrix instructions, written from their descriptions in NVIDIA's PTX ISA and
// sharing no index arithmetic with the kernels.
#pragma once

#include <cstdint>

#include "tests/simt/block.h"

namespace guardbit::simt {

enum class Format { kBf16, kF16 };

float decode(Format format, uint16_t bits);

/// Rounds to nearest even.
uint16_t encode(Format format, float value);

/// shfl.idx. In: the value and the source lane. Out: that lane's value.
void shuffle(const WarpRegisters& in, WarpRegisters& out);

/// ldmatrix.m8n8.x4. In: an address in shared memory. Out: four words.
void load_matrices(const WarpRegisters& in, WarpRegisters& out);

/// mma.m16n8k16. In: four words of A, two of B and four of C. Out: four of D.
void mma_bf16(const WarpRegisters& in, WarpRegisters& out);
void mma_f16(const WarpRegisters& in, WarpRegisters& out);

/// One thread's part of wgmma.m64nNk16 on K-major operands: `d` has n / 2 accumulators.
void wgmma(Format format, int n, int thread, float* d, uint64_t a, uint64_t b);

}  // namespace guardbit::simt
