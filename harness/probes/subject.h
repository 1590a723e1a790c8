// What calls a kernel and says what it saw. Each folder beside this file implements it.
#pragma once

#include <exception>
#include <filesystem>
#include <memory>
#include <string>

#include "harness/cases/case.h"
#include "harness/ops/op.h"
#include "harness/probes/observation.h"
#include "harness/results/result.h"

namespace guardbit::harness {

/// A device may fail in the rows where an intermediate is past float16's range.
struct KnownOverflow {
  std::string intermediate;
  std::string reason;
};

/// A device may end the process, with this text in its last output.
struct KnownAbort {
  std::string says;
  std::string reason;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KnownAbort, says, reason)

/// What a device adds to the contract of a call, and where it is known to break it.
struct DeviceTerms {
  Names may_round;
  std::vector<KnownOverflow> known_overflows;
  std::optional<std::string> known_unwritten;  ///< Why it may leave elements unwritten.
  std::optional<KnownAbort> known_abort;

  bool has_known_faults() const { return !known_overflows.empty() || known_unwritten; }
  ContractChanges added_to(ContractChanges contract) const;
};

class Subject {
 public:
  virtual ~Subject() = default;

  virtual DeviceInfo device() const = 0;
  /// As Observation::output_devices spells it, such as "cuda:0".
  virtual std::string device_name() const = 0;

  /// Chooses the case's kernel, and returns its options with their defaults. An unknown kernel is a
  /// UsageError.
  virtual Json select(const Case& c) = 0;
  virtual DeviceTerms terms(const Op&, const Inputs&) const { return {}; }
  /// If not, it must get none that the reference has not accepted.
  virtual bool checks_its_inputs() const { return true; }
  /// Makes all of the case's calls of that kernel, on these inputs.
  virtual Observation observe(const Case& c, const Inputs& inputs) = 0;
};

/// A backend of ggml's, or PyTorch on a device with its precision switches off. An absent device
/// is a UsageError.
std::unique_ptr<Subject> open_subject(const std::string& device);
std::unique_ptr<Subject> open_ggml_subject(const std::string& device);

/// For an NVIDIA GPU, with the tensor core that its compute capability has.
DeviceInfo cuda_device_info(const std::string& gpu, int major, int minor, Json fingerprint);

/// What an exception says, without PyTorch's stack trace.
std::string message_of(const std::exception& error);

}  // namespace guardbit::harness
