// The float64 values of a matrix product. They come from Eigen, which no kernel uses; simd.h only
// sums the terms of their error.
#pragma once

#include "reference/product/simd.h"

namespace guardbit::reference {

/// Adds the product of line i of the panels and plain line j to sums[j * extent.panel_lines + i].
void add_values(const double* panels, const double* lines, const simd::Extent& extent,
                double* sums);

/// The same, on x86-64 with AVX2 and FMA.
void add_values_avx2(const double* panels, const double* lines, const simd::Extent& extent,
                     double* sums);

}  // namespace guardbit::reference
