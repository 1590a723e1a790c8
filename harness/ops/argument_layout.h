// Layouts that treat an op's arguments differently, and so catch a kernel that looks at the strides
// of one tensor and uses them for another.
#pragma once

#include <string>

#include "harness/ops/op.h"

namespace guardbit::harness {

/// The layouts that a case may name besides those of "all".
Names special_layouts();

/// The strides that any layout gives one of an op's tensors.
Strides strides_for(const Op& op, const std::string& tensor, const Shape& shape,
                    const std::string& layout);

}  // namespace guardbit::harness
