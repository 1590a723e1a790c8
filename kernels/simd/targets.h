// The instruction sets that each vectorised loop is compiled for. Include before any of Highway.
#pragma once

#include "kernels/cpu_target.h"

// That leaves the baseline, AVX2, AVX-512 and NEON. The others would add compile time and little
// speed, and the loops keep vectors in arrays, which the sizeless types of SVE and RVV forbid.
#define HWY_DISABLED_TARGETS                                                                   \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_SVE | \
   HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

/// The version of an exported loop for the instruction set that cpu_target() names.
#define GUARDBIT_DISPATCH(loop) (select_cpu_target(), HWY_DYNAMIC_DISPATCH(loop))
