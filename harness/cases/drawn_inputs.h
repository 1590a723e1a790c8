// Applies a search's draw to the inputs of any op.
#pragma once

#include "harness/ops/op.h"

namespace guardbit::harness {

/// Changes the scalars, values, indices and layouts as the draw says.
Inputs with_draw(const Op& op, Inputs inputs, const Draw& draw);

/// What it changes, for a case's id.
Names in_words(const Draw& draw);

}  // namespace guardbit::harness
