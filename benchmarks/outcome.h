// What became of one workload on one device.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/statistics.h"
#include "harness/results/result.h"

namespace guardbit::bench {

using harness::Json;
using harness::Names;

/// Worst first.
enum class Status {
  kError,
  kWrong,
  kMoreMemory,
  kSlower,
  kOptionsChanged,
  kNew,
  kNotCompared,
  kTooNoisy,
  kSkipped,
  kFaster,
  kSame
};
NLOHMANN_JSON_SERIALIZE_ENUM(Status, {{Status::kError, "error"},
                                      {Status::kWrong, "wrong"},
                                      {Status::kMoreMemory, "more_memory"},
                                      {Status::kSlower, "slower"},
                                      {Status::kOptionsChanged, "options_changed"},
                                      {Status::kNew, "new"},
                                      {Status::kNotCompared, "not_compared"},
                                      {Status::kTooNoisy, "too_noisy"},
                                      {Status::kSkipped, "skipped"},
                                      {Status::kFaster, "faster"},
                                      {Status::kSame, "same"}})

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SteadyTimes, seconds, peer_seconds, luck)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Ratio, value, spread, peer_seconds,
                                                handover_seconds, steady)

struct PeerTiming {
  std::string name;
  double seconds = 0;
  Ratio ratio;
  std::optional<int64_t> peak_bytes = std::nullopt;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PeerTiming, name, seconds, ratio, peak_bytes)

struct Timing {
  double seconds = 0;
  std::optional<int64_t> peak_bytes = std::nullopt;
  std::vector<PeerTiming> peers = {};  ///< The gate watches the ratio to the first.
  std::optional<double> share_of_bandwidth = std::nullopt;
  std::optional<double> share_of_peak_rate = std::nullopt;
  int64_t rounds = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, seconds, peak_bytes, peers, share_of_bandwidth,
                                   share_of_peak_rate, rounds)

struct Outcome {
  std::string id;
  std::string op;
  std::string kernel;
  std::string device;
  Status status = Status::kNew;
  harness::Findings findings;
  Names notes;
  Json options = Json::object();  ///< With the kernel's defaults filled in.
  std::optional<Timing> timing;   ///< Only of a kernel that was found right.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, id, op, kernel, device, status, findings, notes,
                                   options, timing)

}  // namespace guardbit::bench
