// One point of a case file's grid: everything needed to run a kernel once and judge it.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/json.h"
#include "harness/names.h"

namespace guardbit::harness {

/// Changes to an op's default contract.
struct ContractChanges {
  /// "float32" or a tensor core's name; by default, what the device has.
  std::optional<std::string> accumulator;
  bool tf32 = false;
  bool deterministic = true;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ContractChanges, accumulator, tf32, deterministic)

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
  std::optional<KnownFailure> fail;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Expected, warnings, notices, transfers, syncs, path, engaged,
                                   fail)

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

struct Case {
  std::string id;
  std::string file;
  std::string place;  ///< Within the file, such as "cases[2]".
  std::string op;
  std::string kernel;
  bool substituted = false;  ///< Whether `kernel` stands in for the one that the case names.
  std::string tier = "quick";
  Names devices;  ///< The kinds of device that it runs on; all, if empty.
  std::string dtype;
  std::string family = "normal";
  std::string layout = "contiguous";
  Sizes sizes;
  Json arguments = Json::object();
  Json options = Json::object();
  Sources inputs;  ///< If empty, inputs are generated.
  ContractChanges contract;
  int64_t calls = 4;
  bool train = false;
  double timeout = 60;
  Expected expect;
  std::vector<Invariance> invariant;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, id, file, place, op, kernel, substituted, tier, devices,
                                   dtype, family, layout, sizes, arguments, options, inputs,
                                   contract, calls, train, timeout, expect, invariant)

inline const Names kTiers{"quick", "nightly"};
inline const Names kDeviceKinds{"cpu", "sim", "cuda", "mps"};
inline const Names kLayouts{"contiguous", "transposed", "sliced", "strided", "offset"};

/// The values of ContractChanges::accumulator.
Names accumulator_names();

/// Expands case files, and the .json files under folders, into cases with distinct ids.
std::vector<Case> load_cases(const std::vector<std::filesystem::path>& paths);

}  // namespace guardbit::harness
