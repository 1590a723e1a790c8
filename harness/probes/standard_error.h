// Takes what a kernel writes to standard error.
#pragma once

#include <cstdio>
#include <map>
#include <string>

namespace guardbit::harness {

/// While it lives, standard error goes to a temporary file.
class StandardErrorCapture {
 public:
  StandardErrorCapture();
  ~StandardErrorCapture();
  StandardErrorCapture(const StandardErrorCapture&) = delete;
  StandardErrorCapture& operator=(const StandardErrorCapture&) = delete;

  /// A test runner may send Python's `sys.stderr` to another file descriptor.
  static void watch_too(int descriptor);

  /// The first megabyte of what was written so far.
  std::string text() const;

 private:
  std::FILE* file_;
  std::map<int, int> originals_;  // A copy of each descriptor that was redirected.
};

}  // namespace guardbit::harness
