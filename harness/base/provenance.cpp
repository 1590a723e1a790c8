#include "harness/base/provenance.h"

#ifdef __APPLE__
#include <mach-o/dyld.h>
#else
#include <link.h>
#endif

#include <reproc++/run.hpp>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <set>

#include "harness/base/hash.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

// A larger file, such as LibTorch, is known by its size and time.
constexpr uintmax_t kLargestHashed = 16 << 20;

std::optional<std::string> output_of(const Names& command) {
  reproc::options options;
  options.redirect.err.type = reproc::redirect::discard;
  std::string text;
  const auto [status, error] =
      reproc::run(command, options, reproc::sink::string(text), reproc::sink::null);
  return status == 0 && !error ? std::optional(text) : std::nullopt;
}

}  // namespace

// The checkout comes first: a job may check out another commit than the one that started it.
std::optional<std::string> current_commit() {
  if (std::optional<std::string> commit = output_of({"git", "rev-parse", "--verify", "HEAD"})) {
    commit->pop_back();
    // Unlike `git diff`, this never writes the index.
    const std::string changes =
        output_of({"git", "diff-index", "--patch", "--full-index", "HEAD", "--"}).value_or("");
    return changes.empty() ? *commit : *commit + "+" + Hash().add(changes).hex().substr(0, 8);
  }
  for (const char* name :
       {"GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "CIRCLE_SHA1", "GIT_COMMIT"}) {
    if (const char* const value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return std::nullopt;
}

std::string stamp_of(const fs::path& path) {
  Hash hash;
  if (is_directory(path)) {
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(path), {}))
      hash.add(entry.filename().string()).add(stamp_of(entry));
    return hash.hex();
  }
  if (!is_regular_file(path)) return "absent";
  const uintmax_t size = file_size(path);
  if (size > kLargestHashed) {
    const auto time = static_cast<int64_t>(last_write_time(path).time_since_epoch().count());
    return std::to_string(size) + "@" + std::to_string(time);
  }
  std::string bytes(size, 0);
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return hash.add(bytes).hex();
}

Names loaded_libraries() {
  Names files;
#ifdef __APPLE__
  for (uint32_t i = 0; i < _dyld_image_count(); ++i) files.emplace_back(_dyld_get_image_name(i));
#else
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* into) {
        if (*library->dlpi_name != 0) static_cast<Names*>(into)->emplace_back(library->dlpi_name);
        return 0;
      },
      &files);
#endif
  return files;
}

}  // namespace guardbit::harness
