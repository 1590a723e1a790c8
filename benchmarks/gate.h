// The baselines of speed and memory, and how a timing stands against them.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "benchmarks/outcome.h"

namespace guardbit::bench {

/// One workload on one machine.
struct Record {
  std::string kernel;
  Json options;
  std::string peer;
  Ratio ratio;
  std::optional<int64_t> peak_bytes;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, kernel, options, peer, ratio, peak_bytes)

/// A device type's speed.json, as one machine sees it.
class Gate {
 public:
  /// A file that is absent holds nothing. A malformed one is a UsageError.
  Gate(const std::filesystem::path& root, harness::DeviceInfo device);

  /// The workload's record on this machine, or null.
  const Record* record(const std::string& id) const;

  /// Sets the status and findings of an outcome that has a timing.
  void judge(Outcome& outcome) const;

  /// Makes the timings among `outcomes` this machine's records, and writes the file. Returns how
  /// many there were.
  int accept(const std::vector<Outcome>& outcomes);

  bool is_empty() const { return records_.empty(); }
  const std::filesystem::path& file() const { return file_; }

 private:
  void read();

  std::filesystem::path file_;
  harness::DeviceInfo device_;
  std::map<std::string, Json> fingerprints_;                      // By machine.
  std::map<std::string, std::map<std::string, Record>> records_;  // By id, then by machine.
};

/// 0 if all held, 1 if a kernel is wrong, slower or larger, 2 if the run was not as asked.
int exit_status(const std::vector<Outcome>& outcomes, bool require_baseline);

}  // namespace guardbit::bench
