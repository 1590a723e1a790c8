#pragma once

#include <optional>

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::reference {

/// The buffer after hidden (+ residual) is written into the first rows of a slot. The sum is
/// rounded to the `promoted` format of the two, and then to the buffer's, which is the working one.
Array capture_copy(Array buffer, const Array& hidden, const std::optional<Array>& residual,
                   int64_t slot, const Format& promoted);

}  // namespace guardbit::reference
