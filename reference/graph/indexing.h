// Reading and writing at positions that are themselves computed, and so may be undecided.
//
// All three work along the middle axis of x[A, N, B], with positions[A, M, B], whose first and last
// axes may be 1. A negative position counts from the end.
#pragma once

#include "reference/array.h"

namespace guardbit::reference {

/// x[a, positions[a, m, b], b]
Array gather(const Array& x, const Array& positions);

/// x with source[A, M, B] written there. Of different values for one place, any may stay.
Array scatter(Array x, const Array& positions, const Array& source);

/// x with source[A, M, B] added there, in any order.
Array scatter_add(Array x, const Array& positions, const Array& source);

}  // namespace guardbit::reference
