// The files that `run` and `report` leave in their folder.
#pragma once

#include <filesystem>

#include "harness/results/result.h"
#include "reports/files.h"
#include "reports/overview.h"

namespace guardbit::harness {

/// A command that stops early must not leave an older run's files to be taken for its own.
inline void remove_outputs(const std::filesystem::path& out) {
  std::filesystem::remove(out / "results.json");
  reports::remove_reports(out);
}

/// Writes results.json and the reports, and returns the path of the first.
inline std::filesystem::path write_outputs(const Run& run, const std::filesystem::path& out) {
  write_run(run, out / "results.json");
  reports::write_reports(run, out);
  return out / "results.json";
}

}  // namespace guardbit::harness
