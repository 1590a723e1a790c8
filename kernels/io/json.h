// Reads JSON from files that may be damaged.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/io/errors.h"

namespace guardbit {

/// Parses an object, and refuses one nested deeper than any checkpoint's.
nlohmann::json parse_json_object(std::string_view text);

/// A field that is a whole number from 0 to 2^63 - 1.
int64_t read_size(const nlohmann::json& object, const std::string& key);

/// A field that is a list of such numbers.
std::vector<int64_t> read_sizes(const nlohmann::json& object, const std::string& key);

}  // namespace guardbit
