// The baseline files that are being edited. Each edit is printed as it is made.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <ostream>
#include <set>
#include <string>

#include "harness/baseline.h"

namespace guardbit::harness {

class Draft {
 public:
  using Ids = std::set<std::string>;

  Draft(std::filesystem::path root, std::ostream& out) : root_(std::move(root)), out_(out) {}

  /// Makes a result that passed its checks the baseline of its case.
  void accept(Result result, const DeviceInfo& device);

  /// Removes, from every device type's files, the baselines that `dead_among` picks from theirs.
  void prune(const std::function<Ids(const Ids& stored)>& dead_among);

  /// Writes the files that changed, and prints the totals.
  void finish(bool dry_run);

 private:
  struct File {
    BaselineFile stored;
    BaselineFile edited;
  };

  BaselineFile& open(const std::filesystem::path& path);
  void list(const std::string& action, const std::string& device_type, const std::string& id,
            const Names& details);

  std::filesystem::path root_;
  std::ostream& out_;
  std::map<std::filesystem::path, File> files_;
  std::map<std::string, int> counts_;
  int new_machines_ = 0;
};

}  // namespace guardbit::harness
