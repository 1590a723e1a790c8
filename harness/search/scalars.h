// The values that a scalar argument is tried at.
#pragma once

#include <vector>

#include "harness/cases/domain.h"
#include "harness/ops/choices.h"

namespace guardbit::harness {

/// A few for a sweep, the most telling first.
std::vector<Json> swept_values(const Scalar& scalar);

/// One for a search. It may lie beside one of the kernel's constants.
Json drawn_value(const Scalar& scalar, const std::vector<double>& constants, Choices& choices);

}  // namespace guardbit::harness
