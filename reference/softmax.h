// Softmax and its relatives, along the last axis. They are primitives because a logit enters both
// the numerator and the sum, and errors that cancel there must not be counted twice.
#pragma once

#include "reference/array.h"

namespace guardbit::reference {

/// The logits of a kernel that may multiply them by log2(e), for an exponential of base 2.
Array in_any_base(Array logits);

Array log_softmax(const Array& logits);
Array softmax(const Array& logits);
/// The entropy of softmax(logits), in nats. The last axis stays, with size 1.
Array entropy(const Array& logits);

}  // namespace guardbit::reference
