// Makes one run out of shards and devices.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/results/coverage.h"
#include "harness/results/result.h"

namespace guardbit::harness {

class Merge {
 public:
  /// Adds a run, or an earlier merge, whose bundles lie in `folder`/repro/.
  void add(const Run& run, const std::filesystem::path& folder);
  /// Adds what a bench.json holds.
  void add_benchmarks(const Json& document);
  /// Notes that an input could not be read, which fails the merge; or that it now could.
  void set_unread(const std::string& input, const std::optional<std::string>& reason);
  /// Fails the merge unless a case ran on a device type or kind that matches this glob.
  void expect_device(const std::string& pattern);

  /// The run, with its gaps. The bundles are copied to `out`/repro/.
  Run finish(const std::filesystem::path& out);

 private:
  // A device of one machine. A case that ran there twice, with different results, takes a second.
  struct Column {
    std::string name;
    DeviceInfo info;
    std::map<std::pair<std::string, std::optional<uint64_t>>, Result> results = {};
  };

  void place(Result result, const DeviceInfo& info);
  std::string key_of(const Column& column) const;
  void sort(std::vector<Result>& results) const;

  Run run_;
  Coverage coverage_;
  std::vector<Column> columns_;
  std::map<std::string, std::optional<std::string>> inputs_;
  bool empty_ = true;
};

}  // namespace guardbit::harness
