#include "harness/base/names.h"

#include <fnmatch.h>

#include <fmt/format.h>
#include <algorithm>
#include <cctype>
#include <numeric>
#include <regex>
#include <utility>

namespace guardbit::harness {
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string shell_command(const Names& words) {
  const auto safe = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("/._-:=,+").find(c) != std::string::npos;
  };
  Names written;
  for (const std::string& word : words) {
    std::string quoted = "'";
    for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
    written.push_back(!word.empty() && std::ranges::all_of(word, safe) ? word : quoted + "'");
  }
  return join(written, " ");
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::string as_folder_name(std::string_view text) {
  return std::regex_replace(lowercase(text), std::regex("[^a-z0-9]+"), "-");
}

std::string join(const Names& names, std::string_view separator) {
  std::string text;
  for (const std::string& name : names) {
    if (&name != names.data()) text += separator;
    text += name;
  }
  return text;
}

std::string pick(std::string_view kind, std::string_view name, const Names& valid) {
  constexpr size_t kLongestName = 200;
  constexpr size_t kLongestList = 24;
  name = name.substr(0, kLongestName);
  if (valid.empty()) throw UsageError(fmt::format("unknown {} \"{}\"; there are none", kind, name));
  const std::string wanted = lowercase(name);
  const auto nearest = std::ranges::min_element(
      valid, {}, [&](const std::string& other) { return edit_distance(wanted, lowercase(other)); });
  if (lowercase(*nearest) == wanted) return *nearest;
  const std::string list =
      valid.size() > kLongestList ? "" : fmt::format(" (valid: {})", join(valid));
  throw UsageError(
      fmt::format("unknown {} \"{}\"; did you mean \"{}\"?{}", kind, name, *nearest, list));
}

bool matches_glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), FNM_CASEFOLD) == 0;
}

std::string counted(long long count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c != '\n' && (c < ' ' || c == 0x7F); }, ' ');
  return text;
}

}  // namespace guardbit::harness
