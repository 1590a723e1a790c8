#pragma once

#include <vector>

#include "reference/array.h"
#include "reference/product/operand.h"

namespace guardbit::reference {

inline constexpr int64_t kIgnoredLabel = -100;

/// Each token's log-probability of its label, and its entropy, under
/// softmax(hidden · weightᵀ / temperature).
std::vector<Array> lm_head(const Array& hidden, const Operand& weight, const Indices& labels,
                           const Array& temperature);

/// The gradients of Σ grad · logprobs for hidden and for weight.
std::vector<Array> lm_head_backward(const Array& hidden, const Operand& weight,
                                    const Indices& labels, const Array& temperature,
                                    const Array& grad);

}  // namespace guardbit::reference
