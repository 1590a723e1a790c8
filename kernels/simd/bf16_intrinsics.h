// The instructions of AVX512-BF16. tests/kernels/emulated/ replaces this header.
//
// Highway offers the dot product only in targets that are tied to a maker.
#pragma once

#include <immintrin.h>

#define GUARDBIT_BF16 [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]]
