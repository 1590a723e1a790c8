// Reads JSON from files that may be damaged.
#pragma once

#include <c10/util/Exception.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace guardbit {

/// Parses an object, and refuses one nested deeper than any checkpoint's.
nlohmann::json parse_json_object(std::string_view text);

/// A field that is a whole number from 0 to 2^63 - 1.
int64_t read_size(const nlohmann::json& object, const std::string& key);

/// A field that is a list of such numbers.
std::vector<int64_t> read_sizes(const nlohmann::json& object, const std::string& key);

/// Returns `work()`. Any error from it becomes a c10::ValueError that starts with `context`.
template <class Work>
auto with_context(const std::string& context, Work work) {
  try {
    return work();
  } catch (const c10::Error& error) {
    TORCH_CHECK_VALUE(false, context, ": ", error.what_without_backtrace());
  } catch (const std::exception& error) {
    TORCH_CHECK_VALUE(false, context, ": ", error.what());
  }
}

}  // namespace guardbit
