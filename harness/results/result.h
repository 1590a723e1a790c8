// The verdict on one case, and the file that holds a run's verdicts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"
#include "harness/results/search_record.h"

namespace guardbit::harness {

inline const Names kChecks{"bias",  "bits",      "bound",   "crash", "engaged", "exact",   "memory",
                           "noise", "placement", "process", "range", "vacuous", "warnings"};

/// In the order of Probe.
inline const Names kProbeNames{"allocations", "calls",   "devices", "memory",
                               "process",     "streams", "warnings"};

struct Finding {
  /// What code may tell apart within one check. Nothing branches on the message.
  enum Kind {
    kGeneral,
    kRepeatDiffers,  ///< Of "bits": with nothing changed between the calls.
    kTimedOut,       ///< Of "crash", as is the next.
    kKilled,         ///< From outside.
    kChangedInput,   ///< These six are of "memory".
    kWroteOutside,
    kAliasedInput,
    kChangedLater,
    kLate,
    kUnwritten,
    kOutputCount,  ///< These are of "placement".
    kShape,
    kDType,
    kDevice,
    kTransfers,
    kSyncs,
    kPath,
    kThrew  ///< Of "crash": an exception, with which a kernel may decline what it never promised.
  };

  std::string check;
  std::string message;
  Kind kind = kGeneral;
  /// The tensor that it concerns, or what the kernel said.
  std::string about = {};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, check, message)

using Findings = std::vector<Finding>;

/// Why a kernel's values are wrong.
struct Cause {
  std::string kind = "unknown";  ///< A fixed name, for programs.
  std::string message;
  Names points = {};  ///< The rounding points that it blames, or kTf32.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Cause, kind, message, points)

inline constexpr const char* kTf32 = "tf32";

/// Worst first.
enum class Status {
  kError,  ///< The case could not be run as asked.
  kWrong,
  kUnexpectedPass,
  kInconclusive,  ///< guardbit could not tell whether the kernel is right.
  kLessAccurate,
  kBehaviourChanged,
  kBitsChanged,
  kNew,
  kSkipped,
  kKnownFailure,
  kPass
};
NLOHMANN_JSON_SERIALIZE_ENUM(Status, {{Status::kError, "error"},
                                      {Status::kWrong, "wrong"},
                                      {Status::kUnexpectedPass, "unexpected_pass"},
                                      {Status::kInconclusive, "inconclusive"},
                                      {Status::kLessAccurate, "less_accurate"},
                                      {Status::kBehaviourChanged, "behaviour_changed"},
                                      {Status::kBitsChanged, "bits_changed"},
                                      {Status::kNew, "new"},
                                      {Status::kSkipped, "skipped"},
                                      {Status::kKnownFailure, "known_failure"},
                                      {Status::kPass, "pass"}})

/// Whether a result of this status may never become a baseline.
constexpr bool is_unacceptable(Status status) { return status <= Status::kInconclusive; }

/// What a kernel does on every machine of a device type.
struct Behaviour {
  std::optional<std::string> fails;  ///< The check that is known to fail.
  Json options = Json::object();     ///< With the kernel's defaults filled in.
  Names outputs;                     ///< Dtype, shape and kind of device.
  Names paths;
  int64_t warnings = 0;
  int64_t notices = 0;
  int64_t transfers = 0;
  int64_t syncs = 0;

  bool operator==(const Behaviour&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Behaviour, fails, options, outputs, paths, warnings,
                                                notices, transfers, syncs)

/// What may differ from one machine to the next.
struct Measurement {
  std::optional<double> score;  ///< The RMS error, in predicted standard deviations.
  std::optional<std::string> bits;
  std::optional<int64_t> peak_bytes;
  std::optional<int64_t> wrong_elements;  ///< Of a known failure: those outside their bounds.

  bool operator==(const Measurement&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Measurement, score, bits, peak_bytes,
                                                wrong_elements)

/// What a run must be asked for, to reach a case.
struct CaseSource {
  std::string file;     ///< The case file, or kBundledSource.
  std::string library;  ///< The name of the file that the kernel was loaded from.
  std::string tier = "quick";

  bool operator==(const CaseSource&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CaseSource, file, library, tier)

inline constexpr const char* kBundledSource = "(bundled)";

/// How the errors of a call's worst output compare with their prediction.
struct ErrorProfile {
  std::string output;
  double budget = 0;  ///< The largest share of any limit that the errors use; past 1 they fail.
  std::vector<int64_t> histogram;  ///< Of the errors in predicted standard deviations.
  int64_t rows = 0;                ///< Of the output, seen as a matrix.
  int64_t columns = 0;
  Names map;  ///< That matrix, coarsely: a text for each band of rows, a character for each cell.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ErrorProfile, output, budget, histogram, rows,
                                                columns, map)

/// What judging a case gives.
struct Judgement {
  std::string id;
  std::string op;
  std::string kernel;
  Json contract;  ///< Its changes to the op's default; null, if they are not recorded.
  /// Whether earlier cases may have used up warnings that are given once in a process.
  bool shared_process = false;
  Status status = Status::kPass;
  Findings findings;
  Names notes;
  std::string input_hash;
  std::optional<std::string> exact_hash;  ///< Of outputs that the contract fixes on every machine.
  Behaviour behaviour;
  Names said;            ///< The first few different warnings and notices.
  Names probes_not_run;  ///< Their silence says nothing.
  /// How one of PyTorch's own ops differs from a baseline that another version made.
  std::optional<std::string> changed_in_torch;
  std::optional<std::string> sample;  ///< The note on which rows were judged, if not all were.
};

/// What is measured on the outputs' values.
struct ValueFigures {
  Measurement measured;
  /// How many output elements were judged. Nothing, in a file that does not record it.
  std::optional<int64_t> judged;
  int64_t undecided = 0;   ///< Elements that hang on a decision which rounding could turn.
  int64_t overflowed = 0;  ///< Elements whose true value is too large for their dtype.
  Names unjudged_outputs;  ///< Those for which all zeros would pass.
  bool bound_is_vacuous = false;
  /// Whether enough unrelated errors make up the score for another machine's to be comparable.
  bool score_is_portable = false;
  std::optional<ErrorProfile> errors;
  std::map<std::string, bool> common_rules;  ///< Whether each accepts the outputs, if asked for.
};

/// What following up a failure adds.
struct FollowUp {
  std::optional<std::string> where;  ///< How the wrong elements lie.
  std::optional<Cause> cause;
  double cause_seconds = 0;  ///< The time that the search for it took. It is not stored.
  Json fits;                 ///< Changes to the contract under which the kernel passes, or null.
  Names shrunk;              ///< What the failure shrank to, and the thresholds that this crossed.
  std::optional<std::string> bundle;
};

/// What a search learns from a case besides its verdict. It is not stored.
struct SearchHints {
  int64_t work = 0;  ///< About how many nanoseconds judging it takes, the same on every machine.
  std::string path;  ///< A hash of the paths announced, the ATen ops called and the lines run.
  Names ops;         ///< Those ops.
  std::vector<double> constants;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SearchHints, work, path, ops, constants)

/// Those, and what the run adds.
struct Result : Judgement, ValueFigures, FollowUp {
  std::string device;
  std::optional<uint64_t> seed;  ///< If it is not the run's.
  std::optional<CaseSource> source;
  std::string rerun;
  std::optional<Measurement> baseline;  ///< What `measured` was held against.
  Names not_compared;                   ///< What the baseline could not speak for.
  SearchHints hints;
};
void to_json(Json& out, const Result& result);
void from_json(const Json& in, Result& result);

/// A result for a worker's parent or a journal: with all that a results file leaves out.
Json to_message(const Result& result);
Result from_message(const Json& message);

/// The key in a fingerprint for the library under test. It is no part of the machine, since
/// baselines are there to compare its builds.
inline constexpr const char* kTestedLibrary = "library";

struct DeviceInfo {
  std::string kind;  ///< "cpu", "sim", "ggml", or PyTorch's name for an accelerator.
  std::string type;  ///< Names the baselines' folder: the kind, and for CUDA the GPU's model.
  Json fingerprint;  ///< All that is known to move the bits.
  bool has_bfloat16 = true;
  std::optional<std::string> tensor_core;

  Names lacked_dtypes() const;
  /// A short name for the fingerprint.
  std::string machine() const;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DeviceInfo, kind, type, fingerprint, has_bfloat16,
                                                tensor_core)

/// Baselines hold the scores and bits of this seed.
inline constexpr uint64_t kDefaultSeed = 0;

struct Run {
  uint64_t seed = kDefaultSeed;
  std::map<std::string, DeviceInfo> devices;
  std::vector<Result> results;
  std::string baselines;  ///< The folder that the results were compared with.
  std::optional<std::string> commit = std::nullopt;
  Json coverage = Json::object();  ///< Which cases it was to run, and which share of them it holds.
  Findings gaps = {};  ///< Why it cannot stand for a whole run, such as a missing shard.
  bool require_baseline = false;
  Json benchmarks = Json::array();  ///< The outcomes of `guardbit bench` that were merged into it.
  Names not_judged = {};            ///< Files, kernels, devices and baselines that no case used.
  std::vector<SearchRecord> searches = {};
};

/// All that a run holds besides its results, as results.json and the journal both store it.
Json heading_of(const Run& run);
/// A run with no results. A newer format version is a UsageError that names `source`.
Run run_from_heading(const Json& heading, const std::string& source);

void write_run(const Run& run, const std::filesystem::path& file);
/// Reads a results.json, a folder that holds one, or a .tar.gz of such a folder's contents.
Run read_run(const std::filesystem::path& path);

/// Makes results inconclusive where a kernel's cases on a device, taken together, judged no element
/// of some output. One case may judge nothing, as one with no rows does.
void require_something_judged(std::vector<Result>& results);

}  // namespace guardbit::harness
