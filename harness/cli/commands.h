// The commands. Each returns the exit status, or throws if it cannot do as asked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/run/ggml/diagnosis.h"
#include "harness/run/plan.h"
#include "harness/run/runner.h"

namespace guardbit::harness {

inline constexpr const char* kDefaultOut = "reports/latest";

struct RunOptions : Request {
  Names devices;
  std::optional<uint64_t> seed;
  std::optional<uint64_t> fresh_seed;
  bool require_baseline = false;
  bool allow_new = false;
  std::filesystem::path out = kDefaultOut;
  bool verbose = false;
  std::optional<std::string> contract;  ///< As JSON.
  std::optional<std::string> supports;  ///< As JSON.
  std::optional<double> shrink_seconds;
  std::optional<double> search_seconds;
  std::optional<int64_t> search_cases;
  std::optional<uint64_t> search_seed;
  size_t jobs = 1;
  bool resume = false;
  std::optional<std::string> commit;
  std::optional<double> max_memory;  ///< Of each worker, in GiB.
  std::optional<std::string> task;   ///< The file that the one library is an answer to.
  std::optional<int64_t> reduce;     ///< The most elements in one of its tensors.
};

/// Says whether the devices are ggml's, whose ops may then go by ggml's own names.
RunOptions fitted_to_devices(RunOptions options);
/// The options as a request, for workers that have loaded these kernels.
Request request_of(const RunOptions& options, Names loaded);
/// Its plan, which must have a case. Says which op each loaded kernel is verified as. `list` is the
/// command that shows the ids.
Plan announced_plan(const Request& request, const std::string& list = "guardbit list");

int run_command(const RunOptions& asked);

struct ReportOptions {
  std::vector<std::filesystem::path> inputs;
  std::filesystem::path out = kDefaultOut;
  Names expected_devices;
  bool require_baseline = false;
  bool verbose = false;
};
int report_command(const ReportOptions& options);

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

struct CompareOptions {
  std::filesystem::path before;
  std::filesystem::path after;
  Names device_types;  ///< One of each run, or none.
  bool markdown = false;
  bool verbose = false;
};
/// 0 if the runs agree in all that could be compared, and otherwise 1.
int compare_command(const CompareOptions& options);

/// For `guardbit diagnose`: judges the nodes of a GGUF model, and writes what it found as JSON.
int judge_nodes_command(const ModelRequest& request);

int list_command(const RunOptions& asked, bool ops);
int doctor_command();

}  // namespace guardbit::harness
