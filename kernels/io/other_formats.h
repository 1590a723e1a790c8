// Recognises the files that people pass in place of safetensors or .npy.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace guardbit {

/// What the file is and what to do about it, if its first bytes show a kind that is not read.
std::optional<std::string> other_format_of(const std::filesystem::path& file);

}  // namespace guardbit
