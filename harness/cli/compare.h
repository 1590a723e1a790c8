// The command that compares two runs.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace guardbit::harness {

struct CompareOptions {
  std::filesystem::path before;
  std::filesystem::path after;
  std::vector<std::string> device_types;  ///< One of each run, or none.
  bool markdown = false;
  bool verbose = false;
};

/// 0 if the runs agree in all that could be compared, and otherwise 1.
int compare_command(const CompareOptions& options);

}  // namespace guardbit::harness
