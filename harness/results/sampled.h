#pragma once

#include <string_view>

namespace guardbit::harness {

/// How the note begins on a result whose outputs were judged by a sample.
inline constexpr std::string_view kSampled = "too large to judge whole";

}  // namespace guardbit::harness
