// Input families that stress a block format.
#pragma once

#include "harness/ops/families.h"
#include "reference/blocks/block_format.h"

namespace guardbit::harness {

/// For matrices that are to be decoded, and for those that are to be quantised.
Names decoding_families();
Names quantizing_families();

enum class Role { kAlone, kLeftFactor, kRightFactor };

/// The numbers of a matrix with lines of `width`, before they are quantised. `format` is null for
/// one that stays in the working dtype.
Values block_values(const Recipe& recipe, std::string_view name, Role role,
                    const reference::BlockFormat* format, int64_t width);

/// The usual scale of a tensor with this largest magnitude, as the format stores it.
double tensor_scale_for(const Recipe& recipe, const reference::BlockFormat& format, double largest);

}  // namespace guardbit::harness
