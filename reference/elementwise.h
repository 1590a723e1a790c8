// Element-wise float32 arithmetic. Binary operations broadcast.
#pragma once

#include "reference/array.h"
#include "reference/functions.h"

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

Array square(const Array& x);
Array negate(Array x);
Array abs(Array x);

/// A product of three or more factors, which a kernel may multiply in another order.
Array in_any_order(Array product);
/// The terms of a sum that is then scaled, for a kernel that may scale each term instead.
Array at_any_scale(Array terms);

}  // namespace guardbit::reference
