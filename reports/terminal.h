// Results as a person reads them in a terminal or a CI log.
#pragma once

#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "harness/results/result.h"

namespace guardbit::reports {

/// A headline, then a line for each finding and for the command that reruns the case.
std::string describe(const harness::Result& result);

/// The failures of a run, a few of each kind, and its summary.
std::string describe(const harness::Run& run);

/// Prints wrong results as they come, and lesser failures and a summary at the end, so that the
/// worst comes first. A terminal also gets a progress line.
class Terminal {
 public:
  Terminal(size_t total, bool verbose, std::ostream& out = std::cout);

  void starting(const std::string& id, const std::string& device) const;
  void finished(const harness::Result& result);
  /// `file` is where the results were written, or empty.
  void summarise(const harness::Run& run, const std::filesystem::path& file);

 private:
  bool is_shown_at_once(const harness::Result& result) const;
  void show(const harness::Result& result);

  std::ostream& out_;
  size_t total_;
  bool verbose_;
  bool interactive_;
  size_t done_ = 0;
  size_t unshown_ = 0;
  std::map<std::string, int> shown_;  // How many failures of each kind have been printed.
};

}  // namespace guardbit::reports
