// What was seen of a kernel. Probes fill this in; checks read it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/base/names.h"
#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

/// Fresh memory is filled with the first byte for a kernel's first two calls and with the second
/// after that. The first makes a NaN of every floating type, the second a large number.
inline constexpr std::array<uint8_t, 2> kPoison{0xFF, 0x7B};

/// The side effects of one call.
struct CallRecord {
  Names warnings;
  Names printed;  ///< Lines on standard error, and records of Python's logging.
  Names notices;
  Names paths;
  int64_t transfers = 0;  ///< Copies between the host and a device.
  int64_t syncs = 0;      ///< Times that the host waited for the device.
  std::optional<int64_t> peak_bytes;
  std::optional<int64_t> live_bytes;  ///< Of all calls so far, when it had returned.
  Names changed_switches;             ///< Of the process, such as "the default dtype".
  bool changed_random_state = false;
  /// Only for a search: the names of the ATen ops that it called, and the Python lines that ran.
  std::optional<Names> ops;
  uint64_t hash_of_lines = 0;
};

/// With this many calls, what each one leaves behind can be told from what the first sets up.
inline constexpr int64_t kManyCalls = 16;

/// The messages of one kind from the first `count` calls.
inline Names collect(const std::vector<CallRecord>& calls, Names CallRecord::* kind,
                     int64_t count) {
  Names all;
  for (int64_t i = 0; i < count && i < std::ssize(calls); ++i) {
    all.insert(all.end(), (calls[i].*kind).begin(), (calls[i].*kind).end());
  }
  return all;
}

/// Two sets of outputs that must have the same bits.
struct Rerun {
  std::string change;  ///< What differed between the calls, such as "on 1 thread".
  Tensors before;
  Tensors after;
  enum Kind { kInvariance, kRepeat, kRepeatOfDecoy } kind = kInvariance;
};

struct MemoryFaults {
  Names changed_inputs;
  Names trampled_inputs;  ///< Inputs around or between whose elements something was written.
  Names aliased_inputs;
  Names written_inputs;  ///< Those that the op lets a kernel write, and that some call changed.
  int64_t overrun_allocations = 0;
  int64_t leaked_bytes = 0;  ///< By each call.
  bool result_changed_later = false;
  bool result_was_late = false;  ///< It was still changing after the current stream had finished.
};

/// kProbeNames has their names, and docs/devices.md says what each sees.
enum class Probe { kAllocations, kCalls, kOutputDevices, kMemory, kProcess, kStreams, kWarnings };

/// All that was seen besides the outputs. It holds for any sample of their rows.
struct CallFacts {
  std::optional<std::string> crash;
  std::optional<std::string> unsupported;  ///< Why the device did not make the call.
  Names output_devices;
  /// The first two calls have different inputs, and the later ones repeat them in turn.
  std::vector<CallRecord> calls;
  std::vector<CallRecord> other_calls;  ///< Those made for invariances.
  std::vector<Rerun> reruns;
  MemoryFaults memory;
  std::set<Probe> probes = {};  ///< Those that ran. The silence of any other says nothing.
  bool is_process_damaged = false;
  std::string thrown = {};             ///< What the exception behind `crash` said.
  std::vector<double> constants = {};  ///< Those in the kernel's source, if they were asked for.
};

struct Observation : CallFacts {
  Tensors outputs = {};
  Tensors repeat_outputs = {};  ///< Of the same call, with the other poison.
};

}  // namespace guardbit::harness
