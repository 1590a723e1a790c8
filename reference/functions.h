// Element-wise functions, each with the error that a float32 implementation may have.
#pragma once

#include "reference/array.h"

namespace guardbit::reference {

Array reciprocal(const Array& x);
Array sqrt(const Array& x);
Array rsqrt(Array x);
Array pow(Array x, double exponent);
/// base^x, for a base above 0.
Array pow(double base, Array x);
Array exp(Array x);
Array expm1(Array x);
Array log(Array x);
Array log1p(Array x);
Array sin(Array x);
Array cos(Array x);
Array tanh(Array x);
Array erf(Array x);
Array erfc(Array x);
Array erfinv(Array x);
Array atan(Array x);
Array lgamma(const Array& x);
/// The derivative of lgamma of the order n + 1.
Array polygamma(int64_t n, const Array& x);
/// The modified Bessel functions of the first kind, times exp(-|x|).
Array i0e(Array x);
Array i1e(Array x);
Array sigmoid(Array x);
Array silu(Array x);
Array gelu(Array x);
/// GELU in its tanh form.
Array gelu_tanh(Array x);

}  // namespace guardbit::reference
