// Makes quantised inputs. They need only be valid and like real ones, so no rule is followed
// exactly.
#pragma once

#include "harness/ops/block_operand.h"

namespace guardbit::harness {

/// Adds the tensors that hold `values`, which are float32 and [N, K] or [E, N, K], in the format
/// that `inputs` names. The recipe's parameter "reordered" shuffles a weight's groups.
void add_encoded(const Recipe& recipe, const BlockOperand& operand, const HostTensor& values,
                 Inputs& inputs);

/// Of the finite values.
double largest_magnitude(std::span<const double> values);

}  // namespace guardbit::harness
