// The baseline files that are being edited. Each edit is printed as it is made.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <ostream>
#include <set>
#include <string>

#include "harness/results/baseline.h"

namespace guardbit::harness {

class BaselineEdit {
 public:
  using Ids = std::set<std::string>;

  enum class Access { kRead, kWrite };

  /// An edit for writing waits for any other of the same folder, so that neither undoes the other.
  BaselineEdit(std::filesystem::path root, std::ostream& out, Access access = Access::kWrite)
      : root_(std::move(root)), out_(out), access_(access) {}
  ~BaselineEdit();
  BaselineEdit(const BaselineEdit&) = delete;
  BaselineEdit& operator=(const BaselineEdit&) = delete;

  /// Makes a result that passed its checks the baseline of its case.
  void accept(Result result, const DeviceInfo& device);

  /// Removes one baseline, if it is there.
  void drop(const std::string& device_type, const std::string& id);

  /// Removes, from every device type's files, the baselines that `dead_among` picks from theirs.
  void prune(const std::function<Ids(const Ids& stored)>& dead_among);

  /// Writes the files that changed, and prints the totals.
  void finish(bool dry_run);

 private:
  struct File {
    BaselineFile stored;
    BaselineFile edited;
  };

  void lock();
  BaselineFile& open(const std::filesystem::path& path);
  void list(const std::string& action, const std::string& device_type, const std::string& id,
            const Names& details);

  std::filesystem::path root_;
  std::ostream& out_;
  Access access_;
  int lock_ = -1;  // The folder, while it is locked.
  std::map<std::filesystem::path, File> files_;
  // The machines whose results were accepted, by device type and case.
  std::map<std::pair<std::string, std::string>, std::set<std::string>> accepted_;
  std::map<std::string, int> counts_;
  int new_machines_ = 0;
};

}  // namespace guardbit::harness
