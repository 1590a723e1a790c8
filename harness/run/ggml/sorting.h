// ARGSORT and TOP_K choose a token's experts. Their results are exact, but for ties.
#pragma once

#include <optional>
#include <string>

#include "ggml/adapter.h"

namespace guardbit::harness {

bool is_sort(const ggml::SeenNode& node);

/// What is wrong with such a node's result. Inputs that have no order are a UsageError.
std::optional<std::string> fault_of_sort(const ggml::SeenNode& node);

}  // namespace guardbit::harness
