// Whether the limits on an output could tell a right result from none.
#pragma once

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::harness {

bool is_effective(const reference::Array& right, const reference::Format& format);

}  // namespace guardbit::harness
