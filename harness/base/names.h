// Matching the names that users type, and the error for a request that cannot be carried out.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace guardbit::harness {

/// The run cannot be done as asked. It says nothing about any kernel; the exit status is 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

using Names = std::vector<std::string>;

std::string lowercase(std::string_view text);

/// In lower case, with a hyphen for each run of other characters than letters and digits.
std::string as_folder_name(std::string_view text);

std::string join(const Names& names, std::string_view separator = ", ");

/// The one of `valid` that `name` spells, in any letter case. Otherwise a UsageError that calls it
/// an unknown `kind` and gives the nearest valid name.
std::string pick(std::string_view kind, std::string_view name, const Names& valid);

/// The number of letters to add, drop or change to get from one text to the other.
size_t edit_distance(std::string_view a, std::string_view b);

/// A command line that a shell reads back as these words.
std::string shell_command(const Names& words);

/// Whether `text` matches a shell pattern, in which * also matches a slash.
bool matches_glob(const std::string& pattern, const std::string& text);

/// "1 warning", "2 warnings".
std::string counted(long long count, std::string_view noun);

/// Text with its control characters, other than line ends, made harmless to a terminal.
std::string printable(std::string text);

}  // namespace guardbit::harness
