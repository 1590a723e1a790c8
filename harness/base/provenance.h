// Which code a result came from.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "harness/base/names.h"

namespace guardbit::harness {

/// The commit of the git checkout around the current folder, followed by "+" and a hash of any
/// uncommitted changes to its files; or else the commit that a CI service names.
std::optional<std::string> current_commit();

/// A text that changes when a file does, or anything in a folder.
std::string stamp_of(const std::filesystem::path& path);

/// The shared libraries that this process has loaded.
Names loaded_libraries();

}  // namespace guardbit::harness
