// Matrix products whose sums are cut into chunks and held in 16 bits.
#pragma once

#include "harness/causes/hypotheses.h"

namespace guardbit::harness::causes {

/// The usual ways to do that to x · wᵀ + bias, where `operands` gives x, w and any bias.
Hypotheses split_sum_hypotheses(const Analysis& analysis, const Formula& operands);

}  // namespace guardbit::harness::causes
