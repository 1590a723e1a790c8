// Which cases a run was asked for and which share of them it holds, so that a merge can tell
// whether anything is missing.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/results/result.h"

namespace guardbit::harness {

struct Shard {
  uint64_t index = 1;
  uint64_t count = 1;

  bool holds(const std::string& id) const;
  bool operator==(const Shard&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Shard, index, count)

/// Reads "I/N".
Shard parse_shard(const std::string& text);

/// This task's share, if it is one of a Slurm array. An array whose tasks are not evenly spaced is
/// a UsageError.
std::optional<Shard> slurm_shard();

/// What one `guardbit run` did on one device.
struct Part {
  std::string device_type;
  std::string machine;
  std::string request;  ///< A key of Coverage::requests.
  Shard shard;
  uint64_t seed = kDefaultSeed;
  std::optional<uint64_t> fresh_seed;
  std::optional<std::string> commit;
  std::string origin;  ///< What origin_of() gave for its folder of baselines.
  bool finished = false;
  Names unreached = {};  ///< Baselines that it was asked to cover, and that have no case.

  bool operator==(const Part&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Part, device_type, machine, request, shard, seed,
                                                fresh_seed, commit, origin, finished, unreached)

/// What Run::coverage holds.
struct Coverage {
  std::map<std::string, Names> requests;  ///< The ids of all shards together, in order.
  std::vector<Part> parts;
  Names expected_devices;
  std::map<std::string, std::string> unread;  ///< Why these inputs of a merge could not be read.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Coverage, requests, parts, expected_devices, unread)

/// A name for a path as it is seen from the current folder.
std::string origin_of(const std::string& path);

/// Whether the run is one of several shards, and so cannot tell what the others judged.
bool is_one_of_several_shards(const Run& run);

/// By device type, the ids of the baselines that the run was to cover and that none of its results
/// judged.
std::map<std::string, std::set<std::string>> unreached_baselines(const Run& run);

/// Why a run with this coverage cannot stand for a whole one.
Findings find_gaps(const Coverage& coverage, const Run& run);

}  // namespace guardbit::harness
