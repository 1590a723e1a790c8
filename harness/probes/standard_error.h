// Takes what a kernel writes to standard error.
#pragma once

#include <cstdio>
#include <string>

namespace guardbit::harness {

/// While it lives, standard error goes to a temporary file.
class StandardErrorCapture {
 public:
  StandardErrorCapture();
  ~StandardErrorCapture();
  StandardErrorCapture(const StandardErrorCapture&) = delete;
  StandardErrorCapture& operator=(const StandardErrorCapture&) = delete;

  /// The first megabyte of what was written so far.
  std::string text() const;

 private:
  std::FILE* file_;
  int original_ = -1;
};

}  // namespace guardbit::harness
