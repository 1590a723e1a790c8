#include "harness/base/json.h"

#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <set>
#include <vector>

#include "harness/base/names.h"

namespace guardbit::harness {
namespace {

constexpr size_t kMaxNesting = 32;

// A first pass that refuses what the parser would let through: it keeps the last of two equal keys.
class Strictness : public nlohmann::json_sax<Json> {
 public:
  explicit Strictness(std::string source) : source_(std::move(source)) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_array(size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }

  bool start_object(size_t) override {
    if (keys_.size() == kMaxNesting) {
      throw UsageError(fmt::format("{}: nested more than {} deep", source_, kMaxNesting));
    }
    keys_.emplace_back();
    return true;
  }
  bool end_object() override {
    keys_.pop_back();
    return true;
  }
  bool key(string_t& key) override {
    if (keys_.back().insert(key).second) return true;
    throw UsageError(fmt::format("{}: the key \"{}\" appears twice in one object", source_, key));
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();  // After "[json.exception...] ".
    throw UsageError(fmt::format("{}: {}", source_, message.substr(message.find("] ") + 2)));
  }

 private:
  std::string source_;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json read_json(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    throw UsageError(fmt::format("{}: cannot read this file", path.string()));
  }
  return parse_json(std::string(std::istreambuf_iterator<char>(file), {}), path.string());
}

Json parse_json(const std::string& text, const std::string& source) {
  Strictness strictness(source);
  try {
    Json::sax_parse(text, &strictness, Json::input_format_t::json, true, /*ignore_comments=*/true);
  } catch (const UsageError&) {
    const size_t marker = ("\n" + text).find("\n<<<<<<<");
    if (marker == std::string::npos) throw;
    throw UsageError(fmt::format("{}: line {} starts a merge conflict; resolve it first", source,
                                 1 + std::count(text.data(), &text[marker], '\n')));
  }
  return Json::parse(text, nullptr, true, /*ignore_comments=*/true);
}

void require_format_version(const Json& document, int newest, const std::string& source) {
  const Json version = document.is_object() ? document.value("format_version", Json()) : Json();
  if (!version.is_number_integer() || version < 1) {
    throw UsageError(
        fmt::format("{}: expected an object with \"format_version\": {}", source, newest));
  }
  if (version > newest) {
    throw UsageError(fmt::format("{}: format version {} is newer than this guardbit reads ({})",
                                 source, version.dump(), newest));
  }
}

std::string to_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string plain(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

void write_atomically(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  const std::string draft = fmt::format("{}.{}.tmp", path.string(), getpid());
  std::FILE* file = std::fopen(draft.c_str(), "wb");
  const bool written = file != nullptr &&
                       std::fwrite(text.data(), 1, text.size(), file) == text.size() &&
                       std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  const int error = errno;
  if (file != nullptr) std::fclose(file);
  if (!written) {
    std::filesystem::remove(draft);
    throw UsageError(fmt::format("{}: cannot write: {}", path.string(), std::strerror(error)));
  }
  std::filesystem::rename(draft, path);
}

}  // namespace guardbit::harness
