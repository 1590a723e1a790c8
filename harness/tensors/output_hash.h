#pragma once

#include <string>

#include "harness/probes/observation.h"

namespace guardbit::harness {

/// A hash of the values. NaN payloads vary by instruction set, so all NaNs hash alike; where
/// `exact` is checked so may the sign of zero.
std::string hash_of(const Tensors& outputs, bool merge_zeros);

}  // namespace guardbit::harness
