// JSON, and reading it from files that people write.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>
#include <string>

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

namespace guardbit::harness {

using Json = nlohmann::json;

/// Parses a file. Bad syntax, a repeated key or absurd nesting is a UsageError.
Json read_json(const std::filesystem::path& path);

/// As read_json, for text from `source`.
Json parse_json(const std::string& text, const std::string& source);

/// Checks a document's "format_version" against the newest that this build reads.
void require_format_version(const Json& document, int newest, const std::string& source);

/// Serialises; bytes that are not UTF-8, as a kernel's messages may hold, are replaced.
std::string to_text(const Json& value, int indent = -1);

/// A value as it reads in a sentence: strings without their quotes.
std::string plain(const Json& value);

/// A struct's members, except those that have their default value.
template <typename T>
Json without_defaults(const T& value) {
  Json full = value;
  const Json defaults = T{};
  for (const auto& [key, usual] : defaults.items()) {
    if (full[key] == usual) full.erase(key);
  }
  return full;
}

/// Replaces a file in one step, so that a reader or a crash never meets half of it.
void write_atomically(const std::filesystem::path& path, const std::string& text);

}  // namespace guardbit::harness
