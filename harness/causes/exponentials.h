// An exponential that is taken of logits from which their maximum was not subtracted.
#pragma once

#include "harness/causes/analysis.h"

namespace guardbit::harness::causes {

/// Whether the lines of an output that are not finite are those whose largest logit is too large
/// for exp, or too small. `logits` has a line for each, and is in proportion to `argument`.
Explanation test_exponentials(Analysis& analysis, size_t output, const Formula& logits,
                              const std::string& argument);

/// The largest element of each line. The last axis stays, with size 1.
Array line_maxima(const Array& x);

}  // namespace guardbit::harness::causes
