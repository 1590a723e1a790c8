// What sweeps and searches covered, in words.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/results/search_record.h"

namespace guardbit::reports {

/// "Searched linear: 812 cases in 3 s, from seed 0."
std::string search_headline(const harness::SearchRecord& record);

/// The lines below that, each with its label.
std::vector<std::pair<std::string, std::string>> search_details(
    const harness::SearchRecord& record);

/// A line on standard error that says how far a search has come: always on a terminal, and once a
/// minute in a log.
class SearchProgress {
 public:
  SearchProgress() = default;
  ~SearchProgress();
  SearchProgress(const SearchProgress&) = delete;
  SearchProgress& operator=(const SearchProgress&) = delete;

  void show(const harness::SearchRecord& record);
  /// For a search that will give no report.
  void say_stopped();

 private:
  void clear();

  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
  std::string line_;
  bool is_visible_ = false;
};

}  // namespace guardbit::reports
