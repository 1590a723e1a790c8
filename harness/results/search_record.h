// What one sweep or search covered. The cases that passed in it are only counted.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/base/json.h"
#include "harness/base/names.h"

namespace guardbit::harness {

struct SizeCoverage {
  int64_t low = 0;
  int64_t high = 0;
  std::vector<int64_t> cases;  ///< Number n counts the sizes from 2^n to below 2^(n+1).

  void add(int64_t size);
  bool operator==(const SizeCoverage&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SizeCoverage, low, high, cases)

/// One way through the kernel.
struct PathSeen {
  Names announced;
  Names ops;
  int64_t cases = 0;

  bool operator==(const PathSeen&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PathSeen, announced, ops, cases)

/// Two cases that differ only in one size, by one step, and take different paths.
struct PathChange {
  std::string size;
  int64_t below = 0;
  int64_t from = 0;
  std::string before;  ///< This and the next are keys of SearchRecord::paths.
  std::string after;

  bool operator==(const PathChange&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(PathChange, size, below, from, before, after)

/// The cases that ended in one way, with the id of the first.
struct CaseCount {
  int64_t cases = 0;
  std::string example;

  bool operator==(const CaseCount&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CaseCount, cases, example)

struct SearchRecord {
  std::string op;
  std::string kernel;
  std::string device;
  bool is_sweep = false;
  uint64_t seed = 0;
  int64_t tried = 0;  ///< With the seed, this count repeats it.
  double seconds = 0;
  std::string end;  ///< "time", "count", "failure" or "interrupt".

  int64_t passed = 0;
  int64_t left_out = 0;     ///< The reference refused them, or they could show nothing.
  int64_t unconfirmed = 0;  ///< They failed a statistical check, but not on fresh values.
  int64_t known = 0;        ///< They failed as a listed case is expected to.
  std::map<std::string, CaseCount> declined;  ///< By what the kernel said.

  // These are of the cases that passed.
  std::map<std::string, SizeCoverage> sizes;
  std::map<std::string, std::array<double, 2>> scalars;
  std::map<std::string, int64_t> variations;  ///< How many had other indices, a mode, and so on.
  std::map<std::string, PathSeen> paths;
  std::vector<PathChange> changes;
  Names notes;

  void add_scalar(const std::string& name, double value);
  bool operator==(const SearchRecord&) const = default;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SearchRecord, op, kernel, device, is_sweep, seed,
                                                tried, seconds, end, passed, left_out, unconfirmed,
                                                known, declined, sizes, scalars, variations, paths,
                                                changes, notes)

/// One record for all the sweeps of a kernel on a device, and one for its searches. Each has the
/// seed of the first.
std::vector<SearchRecord> combined(const std::vector<SearchRecord>& records);

}  // namespace guardbit::harness
