// The commands. Each returns the exit status, or throws if it cannot do as asked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/results/coverage.h"
#include "harness/results/result.h"
#include "harness/run/runner.h"

namespace guardbit::harness {

inline constexpr const char* kDefaultOut = "reports/latest";

/// cases/ in the current folder, or else the bundled cases.
std::filesystem::path default_cases();

/// Whether a folder is that of the bundled baselines, as baselines/ is in guardbit's own checkout.
bool holds_bundled_baselines(const std::filesystem::path& folder);

/// Where the baselines of loaded kernels on the bundled cases are, unless a flag says.
std::filesystem::path default_user_baselines();

/// Which cases a command works on.
struct Selection {
  std::vector<std::filesystem::path> paths;
  std::string tier = "quick";
  std::optional<std::string> op;
  std::optional<std::string> filter;
  std::optional<std::string> shard;

  /// Those of `ids` that pass `op` and `filter`. A filter that is not a whole id and has no
  /// wildcard matches any part of one.
  std::set<std::string> matching(std::set<std::string> ids) const;
  /// The cases of `op` in `paths`, or in default_cases() if there are none.
  std::vector<Case> load() const;
  /// Those of `cases` that are selected, for all shards together. None is a UsageError.
  std::vector<Case> select(std::vector<Case> cases) const;
  /// The shard that was asked for, or else that of a Slurm array's task, or else the whole.
  Shard share() const;
  bool is_nightly() const;
  /// baselines/ in the current folder, or beside the bundled cases when those are run.
  std::filesystem::path default_baselines() const;
  /// The same, except that a guest's baselines never lie among the bundled ones.
  std::filesystem::path default_baselines(const std::vector<Case>& cases) const;
};

/// The ids of cases or of results.
template <typename Items>
std::set<std::string> ids_of(const Items& items) {
  std::set<std::string> ids;
  for (const auto& item : items) ids.insert(item.id);
  return ids;
}

struct RunOptions {
  Selection selection;
  Names devices;
  std::optional<std::string> kernel;
  std::optional<uint64_t> seed;
  std::optional<uint64_t> fresh_seed;
  Names libraries;
  bool with_bundled = false;
  std::optional<std::filesystem::path> baselines;
  bool require_baseline = false;
  bool allow_new = false;
  std::filesystem::path out = kDefaultOut;
  bool verbose = false;
  Names dtypes;
  std::optional<std::string> contract;  ///< As JSON.
  std::optional<std::string> supports;  ///< As JSON.
  double shrink_seconds = kDefaultShrinkSeconds;
  size_t jobs = 1;
  bool resume = false;
  std::optional<std::string> commit;
  std::optional<double> max_memory;  ///< Of each worker, in GiB.
};
int run_command(const RunOptions& options);

struct ReportOptions {
  std::vector<std::filesystem::path> inputs;
  std::filesystem::path out = kDefaultOut;
  Names expected_devices;
  bool require_baseline = false;
  bool verbose = false;
};
int report_command(const ReportOptions& options);

/// The op that "mine::linear", "mine::fast.linear" or "linear" is named after, if any.
std::optional<std::string> op_named_by(const std::string& kernel);

/// Whether a kernel's name, as a user spells it, is one of these.
bool is_among(const std::string& kernel, const Names& loaded);

/// The cases with the kernels that the options ask for. `loaded` are those that the libraries
/// added.
std::vector<Case> with_kernels(std::vector<Case> cases, const RunOptions& options,
                               const Names& loaded);

/// The same for `run`, where loaded kernels may get the bundled cases beside the user's own.
std::vector<Case> with_run_kernels(std::vector<Case> cases, const RunOptions& options,
                                   const Names& loaded);

/// The cases with the contract and the limits that the options ask for.
std::vector<Case> with_limits(std::vector<Case> cases, const RunOptions& options);

struct AcceptOptions {
  std::filesystem::path results = kDefaultOut;
  Selection selection;
  std::optional<std::filesystem::path> baselines;
  bool prune = false;
  bool dry_run = false;
};
int accept_command(const AcceptOptions& options);

struct CheckOptions {
  std::string op;
  Names inputs;    ///< Each a path, or NAME=PATH for a .npy file.
  Names outputs;   ///< If there are none, the ranges of the intermediates are shown.
  Names settings;  ///< NAME=VALUE
  std::optional<std::string> dtype;  ///< The working dtype, of a dump that holds it as another.
  ContractChanges contract;
  double shrink_seconds = kDefaultShrinkSeconds;
  std::optional<std::filesystem::path> out;
};
int check_command(const CheckOptions& options);

struct ReproOptions {
  std::filesystem::path bundle;
  std::optional<std::string> kernel;
  std::optional<std::string> device;
  Names libraries;
  std::optional<std::filesystem::path> shrunk;  ///< Where to write a smaller bundle.
  double shrink_seconds = kDefaultShrinkSeconds;
  std::optional<std::filesystem::path> case_folder;
  std::optional<std::filesystem::path> report_folder;
  std::optional<std::filesystem::path> out;
  bool bisect = false;
};
int repro_command(const ReproOptions& options);

int list_command(const Selection& selection, bool ops);
int doctor_command();

}  // namespace guardbit::harness
