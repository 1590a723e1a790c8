// The reports that lie beside a results.json, each made from the run alone.
#pragma once

#include <filesystem>
#include <string>

#include "harness/results/result.h"

namespace guardbit::reports {

/// JUnit XML: a suite for each op on each device type.
std::string as_junit(const harness::Run& run);

/// A summary for a pull request or a CI job, worst first, and never too long for either.
std::string as_markdown(const harness::Run& run);

/// One HTML page that needs nothing else.
std::string as_page(const harness::Run& run);

/// Writes results.json, and those three as junit.xml, summary.md and report.html. Returns the path
/// of the first.
std::filesystem::path write_files(const harness::Run& run, const std::filesystem::path& folder);

/// Removes them, so that a run that stops early leaves no older run's verdict.
void remove_files(const std::filesystem::path& folder);

}  // namespace guardbit::reports
