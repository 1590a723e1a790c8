// Weights that a reference reads where they lie, in their own dtype.
#pragma once

#include "harness/tensors/host_tensor.h"
#include "reference/product/operand.h"

namespace guardbit::harness {

/// A tensor as a factor of products.
reference::Operand stored(const HostTensor& tensor, reference::Evaluator& evaluator);

}  // namespace guardbit::harness
