#pragma once

#include <optional>

#include "reference/array.h"

namespace guardbit::reference {

/// softmax(q·kᵀ/√D)·v for q[B,H,Lq,D], and k and v [B,H,Lk,D]. A query attends to the keys where
/// mask[Lq,Lk] is true, and gives zeros if there are none.
Array attention(const Array& q, const Array& k, const Array& v, const std::optional<Array>& mask);

}  // namespace guardbit::reference
