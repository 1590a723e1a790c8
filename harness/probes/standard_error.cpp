#include "harness/probes/standard_error.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "harness/names.h"

namespace guardbit::harness {

StandardErrorCapture::StandardErrorCapture() : file_(std::tmpfile()) {
  if (file_ == nullptr)
    throw UsageError(std::string("cannot make a temporary file: ") + std::strerror(errno));
  std::fflush(stderr);
  original_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
  dup2(fileno(file_), STDERR_FILENO);
}

StandardErrorCapture::~StandardErrorCapture() {
  std::fflush(stderr);
  if (original_ >= 0) {
    dup2(original_, STDERR_FILENO);
    close(original_);
  }
  std::fclose(file_);
}

std::string StandardErrorCapture::text() const {
  std::fflush(stderr);
  std::string text(std::clamp<off_t>(lseek(fileno(file_), 0, SEEK_CUR), 0, 1 << 20), '\0');
  text.resize(std::max<ssize_t>(pread(fileno(file_), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace guardbit::harness
