// From a block's largest magnitude to its scale.
#pragma once

#include "reference/blocks/block_format.h"

namespace guardbit::reference {

/// What the rule gives for a magnitude, which is already divided by the tensor's scale. For
/// kSigned, that is the scale's magnitude.
double exact_scale(const BlockFormat& format, double magnitude);

/// The nearest scale that the format stores. `working` is the working format.
double stored_scale(const BlockFormat& format, const Format& working, double scale);

/// Whether the codes follow from the scale as it was before it was stored, as in GGUF.
inline bool divides_by_exact_scale(const BlockFormat& format) {
  return format.is_inline && format.scale_element == nullptr;
}

}  // namespace guardbit::reference
