// Mistakes in the arithmetic that decodes a weight, whose codes and scales are read rightly.
#pragma once

#include "harness/causes/hypotheses.h"
#include "harness/ops/block_operand.h"

namespace guardbit::harness::causes {

/// For `dequantize`, or for the weight of `quantized_linear`.
Hypotheses arithmetic_mistakes(const Analysis& analysis, const BlockOperand& operand);

}  // namespace guardbit::harness::causes
