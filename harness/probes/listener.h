// Takes what a kernel says during one call: warnings, printed text, and the Python lines it ran.
#pragma once

#include <optional>
#include <string>

#include "harness/probes/observation.h"
#include "harness/probes/standard_error.h"

namespace guardbit::harness {

/// What PyTorch's sync debug mode says each time that CUDA makes the host wait.
inline constexpr const char* kSyncWarning = "called a synchronizing CUDA operation";

/// While it lives, the functions below fill in `record`. With `takes_printed`, standard error goes
/// into the record too, where a crash would lose it.
class CallListener {
 public:
  CallListener(CallRecord& record, bool takes_printed);
  ~CallListener();
  CallListener(const CallListener&) = delete;
  CallListener& operator=(const CallListener&) = delete;

  /// Stops listening, after a call that returned.
  void finish();

 private:
  friend bool record_warning(const std::string& message);
  friend bool record_printed(const std::string& text);

  CallRecord& record_;
  std::optional<StandardErrorCapture> standard_error_;
  std::string printed_;
};

/// Counts a warning, on any thread, or a sync if it is kSyncWarning. Returns whether a call is
/// being probed.
bool record_warning(const std::string& message);

/// Takes text that was meant for standard error. Returns whether a probed call wants it.
bool record_printed(const std::string& text);

/// That of the call which is under way on this thread, if its path is wanted; or null.
CallRecord* record_of_path();

}  // namespace guardbit::harness
