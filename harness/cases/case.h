// One point of a case file's grid: everything needed to run a kernel once and judge it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"
#include "harness/ops/draw.h"
#include "harness/tensors/layout.h"

namespace guardbit::harness {

class Node;
struct Inputs;
struct Op;

/// Changes to an op's default contract.
struct ContractChanges {
  /// A dtype or a tensor core's name; by default, what the device has.
  std::optional<std::string> accumulator;
  bool tf32 = false;
  bool deterministic = true;
  Names may_round = {};       ///< Some of the op's rounding points.
  int64_t promote_every = 0;  ///< The terms after which a tensor core's sum moves to float32.

  bool operator==(const ContractChanges&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ContractChanges, accumulator, tf32, deterministic,
                                                may_round, promote_every)

struct KnownFailure {
  std::string check;
  std::string reason;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KnownFailure, check, reason)

struct Expected {
  std::optional<int64_t> warnings;  ///< Over all of the case's calls.
  std::optional<int64_t> notices;
  int64_t transfers = 0;  ///< The most that one call may make.
  int64_t syncs = 0;
  std::optional<std::string> path;
  bool engaged = false;
  bool only_nan = false;  ///< Of the values, only a NaN that is lost fails.
  std::optional<KnownFailure> fail;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Expected, warnings, notices, transfers, syncs, path, engaged,
                                   only_nan, fail)

/// A change that must leave the bits as they are.
struct Invariance {
  std::string kind;  ///< "threads", "layout", "batch", "graph", "options" or "kernel".
  Json value;        ///< The other options, or the other kernel's name.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Invariance, kind, value)

/// Where an argument is read from. The argument "*" stands for all that a dump holds.
struct Source {
  std::string file;
  std::string tensor;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Source, file, tensor)

using Sources = std::map<std::string, Source>;
using Sizes = std::map<std::string, int64_t>;

/// What a caller wants besides the verdict.
struct Extras {
  bool explain = false;           ///< Look for the cause of a failure.
  bool common_rules = false;      ///< Also judge by the usual fixed tolerances.
  std::string outputs_file = {};  ///< Save the outputs there, if the case fails.
  std::optional<double> cause_seconds = std::nullopt;    ///< The most that `explain` may take.
  std::optional<double> verdict_seconds = std::nullopt;  ///< After this it is inconclusive.
  bool constants = false;       ///< Also give the numbers that the kernel's source holds.
  bool fresh_process = false;   ///< A worker starts again first.
  bool known_failures = false;  ///< The faults that the device is known to have count as such.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Extras, explain, common_rules, outputs_file, cause_seconds,
                                   verdict_seconds, constants, known_failures)

/// Where a case stands in its file, and when it runs.
struct CaseEntry {
  std::string id;
  std::string file;
  std::string place;  ///< Within the file, such as "cases[2]".
  std::string name;
  std::string op;
  std::shared_ptr<const Op> own_op;  ///< If it is not in the catalogue.
  std::string tier = "quick";
  Names devices;              ///< The kinds of device that it runs on; all of PyTorch's, if empty.
  bool specific = false;      ///< Whether it tests what only its own kernel promises.
  bool names_kernel = false;  ///< If not, it takes the op's own.
};

/// How its inputs are made. With neither `inputs` nor `given`, they are generated.
struct CaseInputs {
  std::string dtype;
  std::string family = "normal";
  Sizes sizes;
  Json arguments = Json::object();
  Sources inputs;
  std::shared_ptr<const Inputs> given;  ///< In memory, in place of files.
  std::optional<Draw> draw;             ///< If a search made the case.
};

/// How the kernel is called and judged: what amend() changes.
struct CaseSettings {
  std::string layout = "contiguous";
  Json options = Json::object();
  ContractChanges contract;
  std::string mode;  ///< One of kModes, or none.
  int64_t calls = 4;
  bool train = false;
  double timeout = 60;
  Expected expect;
  std::vector<Invariance> invariant;
};

/// Those, and what a run chooses.
struct Case : CaseEntry, CaseInputs, CaseSettings {
  std::string kernel;
  bool substituted = false;  ///< Whether `kernel` stands in for the one that the case names.
  /// The user's kernel replaces the case's own, so only the op's contract applies.
  bool is_user_kernel = false;
  bool may_be_new = false;  ///< It was added unasked, for a kernel that has no baselines yet.
  Extras extras;

  bool runs_on(const std::string& device_kind) const;
  bool is_generated() const { return inputs.empty() && given == nullptr; }
  bool has_nan() const { return is_generated() && family.starts_with("nonfinite"); }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, id, file, place, name, op, kernel, substituted, specific,
                                   is_user_kernel, tier, devices, dtype, family, layout, sizes,
                                   arguments, options, inputs, contract, calls, train, timeout,
                                   expect, invariant, extras, draw, mode)

inline const Names kTiers{"quick", "nightly"};
inline const Names kModes{"no_grad", "inference_mode", "autocast"};
inline const Names kDeviceKinds{"cpu", "sim", "cuda", "mps"};
/// Further accelerators of PyTorch's, which only the Python subject calls.
inline const Names kOtherDeviceKinds{"xpu", "hpu", "npu", "mtia"};

/// The values of ContractChanges::accumulator.
Names accumulator_names();

/// The case's own op, or else the catalogue's.
const Op& op_of(const Case& c);

/// The case with its own op, which does not survive being sent to a worker, read from its dump.
Case with_its_op(Case c);

/// The id that a case's name, inputs and options give it.
std::string id_of(const Case& c);

/// Changes a case as an object says. Its keys are those of a case file that say how a kernel is
/// called and judged: "layouts" and "options" (one value each), "contract", "expect", "invariant",
/// "mode", "calls", "train" and "timeout".
void amend(Case& c, const Node& settings);

/// The settings with which amend() turns a fresh case into this one.
Json settings_of(const Case& c);

/// The members that differ from the default contract, as amend() reads them.
Json brief(const ContractChanges& contract);

/// Expands case files, and the .json files under folders, into cases with distinct ids.
std::vector<Case> load_cases(const std::vector<std::filesystem::path>& paths);

/// The cases that came with guardbit.
const std::vector<Case>& bundled_cases();

/// A device's name in its usual spelling; an unknown one is a UsageError.
std::string canonical_device(const std::string& name);

/// Whether it is a name such as "ggml:Vulkan0". Only ggml knows which of those there are.
bool is_ggml_device(const std::string& name);

}  // namespace guardbit::harness
