// A run's results, written as they come: what is left of a run that is killed.
#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "harness/results/result.h"

namespace guardbit::harness {

inline constexpr const char* kJournalName = "journal.jsonl";

/// The files that results depend on, each with what stamp_of() gave before it was used.
using Stamps = std::map<std::string, std::string>;

struct JournalContents {
  Run run;     ///< With the results so far. Its parts are all unfinished.
  Json flags;  ///< Those that bear on the results, and that `run` does not show.
  Stamps stamps;
};

/// Nothing, if there is no such file. A last line that was cut short is left out.
std::optional<JournalContents> read_journal(const std::filesystem::path& file);

/// Why the results of `old` do not hold for the run that `now` starts; nothing, if they do.
std::optional<std::string> why_stale(const JournalContents& old, const JournalContents& now);

class Journal {
 public:
  /// Replaces the file, in one step, by one with these contents.
  Journal(std::filesystem::path file, const JournalContents& contents);

  /// Appends a result, after those of `stamps` that are new.
  void add(const Result& result, const Stamps& stamps);

 private:
  std::string lines_for(const Stamps& stamps);

  std::filesystem::path file_;
  std::ofstream out_;
  std::set<std::pair<std::string, std::string>> written_;
};

}  // namespace guardbit::harness
