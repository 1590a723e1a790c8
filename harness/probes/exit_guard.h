// A kernel that calls exit(0) would make the test program that verifies it pass.
#pragma once

#include <string>

namespace guardbit::harness {

/// While it lives, `exit` and `quick_exit` end this process with status 1 and a message.
class ExitGuard {
 public:
  explicit ExitGuard(const std::string& kernel);
  ~ExitGuard();
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;

  /// Ends the process in that way, if a guard lives in it.
  static void fail_if_guarded();

  /// The message goes to this file descriptor, for a test runner that hides standard error.
  static void report_to(int descriptor);
};

}  // namespace guardbit::harness
