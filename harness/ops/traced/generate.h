// Inputs for a traced op: the catalogue's families, fitted to the user's examples.
#pragma once

#include <memory>

#include "harness/ops/op.h"

namespace guardbit::harness {

/// A family of normal values, with NaNs in the argument that kNanIn names.
inline constexpr const char* kKeptNan = "nonfinite-kept";
inline constexpr const char* kNanIn = "in";

/// The setting that multiplies the data, where a family would overflow the reference.
inline constexpr const char* kScaled = "scaled";

/// The op with a generator that varies these examples.
std::shared_ptr<const Op> with_generator(const Op& op, std::shared_ptr<const Inputs> examples);

}  // namespace guardbit::harness
