#include "kernels/io/json.h"

#include <algorithm>
#include <limits>

namespace guardbit {
namespace {

// Deep nesting would cost the parser a hundred times the text's size, and overflow the printer's
// stack.
void check_depth(std::string_view text) {
  constexpr int kDeepest = 32;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      GUARDBIT_REQUIRE(++depth <= kDeepest, "its JSON is nested more than ", kDeepest, " deep");
    } else if (c == '}' || c == ']') {
      --depth;
    }
  }
}

bool is_size(const nlohmann::json& value) {
  return value.is_number_unsigned() &&
         value.get<uint64_t>() <= uint64_t{std::numeric_limits<int64_t>::max()};
}

const nlohmann::json& field(const nlohmann::json& object, const std::string& key) {
  GUARDBIT_REQUIRE(object.contains(key), "\"", key, "\" is missing");
  return object.at(key);
}

std::string excerpt(const nlohmann::json& value) {
  constexpr size_t kLongest = 80;
  return value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, kLongest);
}

}  // namespace

nlohmann::json parse_json_object(std::string_view text) {
  check_depth(text);
  nlohmann::json object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  GUARDBIT_REQUIRE(!object.is_discarded(), "its JSON is not valid");
  GUARDBIT_REQUIRE(object.is_object(), "its JSON must be an object, got ", excerpt(object));
  return object;
}

int64_t read_size(const nlohmann::json& object, const std::string& key) {
  const nlohmann::json& value = field(object, key);
  GUARDBIT_REQUIRE(is_size(value), "\"", key, "\" must be a whole number, got ", excerpt(value));
  return value.get<int64_t>();
}

std::vector<int64_t> read_sizes(const nlohmann::json& object, const std::string& key) {
  const nlohmann::json& value = field(object, key);
  GUARDBIT_REQUIRE(value.is_array() && std::all_of(value.begin(), value.end(), is_size), "\"", key,
                   "\" must be a list of whole numbers, got ", excerpt(value));
  return value.get<std::vector<int64_t>>();
}

}  // namespace guardbit
