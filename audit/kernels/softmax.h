// The steps of a softmax, which attention, lm_head and route take too.
#pragma once

#include "audit/kernels/arithmetic.h"

namespace guardbit::audit {

/// The width of an online softmax's tiles. It grows with the row, to keep their number down.
inline int64_t online_tile(int64_t width) { return width > 2048 ? 1024 : 64; }

/// What to subtract from logits, given their maximum, which is -inf while all of them are masked.
inline Tensor finite_shift(In top) { return top.masked_fill(top == -kInfinity, 0); }

Tensor exponential(const Switches& has, In x, DType working);

/// Each row's maximum, and its sum of exp(logit - maximum).
Pair normaliser(const Switches& has, In logits, DType working);

}  // namespace guardbit::audit
