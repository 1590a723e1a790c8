// Element-wise float32 arithmetic and functions. Binary operations broadcast.
#pragma once

#include "reference/array.h"

namespace guardbit::reference {

Array operator+(Array a, const Array& b);
Array operator-(Array a, const Array& b);
Array operator*(Array a, const Array& b);
/// A division, or a multiplication by the reciprocal.
Array operator/(Array a, const Array& b);

/// A number that the kernel holds in float32, shaped to broadcast against anything.
Array constant(const Array& like, double value);

/// a + b with no rounding at all, for a sum that round_to then rounds once.
Array add_exactly(Array a, const Array& b);

/// x, with exactly `value` wherever `mask` is not zero.
Array masked_fill(Array x, const Array& mask, double value);

Array exp(Array x);
Array log(Array x);
Array rsqrt(Array x);
Array sigmoid(Array x);
Array silu(Array x);
/// GELU in its tanh form.
Array gelu_tanh(Array x);

}  // namespace guardbit::reference
