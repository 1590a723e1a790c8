// Whether the limits on an output could tell a right result from none.
#pragma once

#include <string_view>

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::harness {

/// Starts the note on a case with one output that says nothing, beside others that do.
inline constexpr std::string_view kSaysNothing = "all zeros would pass for ";

bool is_effective(const reference::Array& right, const reference::Format& format);

}  // namespace guardbit::harness
