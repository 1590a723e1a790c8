// The vectorised loop of capture_copy.
#pragma once

#include "kernels/simd/matrix.h"

namespace guardbit::simd {

/// Writes these rows of hidden, plus the residual unless it is null, to the same rows of `slot`.
void capture_rows(const Matrix& slot, const Matrix& hidden, const Matrix* residual, Range rows);

}  // namespace guardbit::simd
