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

/// What is known of the formula that a sum is part of.
struct Formula {
  double least_operand = 0;  ///< The size of one that it may have besides the sum's own.
  /// Whether a term is a multiple of a sum. That sum may be 0 where its parts' multiples are not.
  bool distributes = false;
};
/// a + b as part of a longer formula, which a kernel may rearrange. Unless the result is exact in
/// any form, that costs a few ulps of the largest operand.
Array add_in_any_form(Array a, const Array& b, Formula formula);
/// A product of three or more factors, which a kernel may multiply in another order.
Array in_any_order(Array product);
/// The terms of a sum that is then scaled, for a kernel that may scale each term instead.
Array at_any_scale(Array terms);
/// The terms (last axis) of a mean that a kernel may keep as running means of parts, and merge.
Array for_running_mean(Array terms);

}  // namespace guardbit::reference
