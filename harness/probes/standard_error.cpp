#include "harness/probes/standard_error.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "harness/base/names.h"

namespace guardbit::harness {
namespace {

int other_descriptor = STDERR_FILENO;

}  // namespace

void StandardErrorCapture::watch_too(int descriptor) { other_descriptor = descriptor; }

StandardErrorCapture::StandardErrorCapture() : file_(std::tmpfile()) {
  if (file_ == nullptr)
    throw UsageError(std::string("cannot make a temporary file: ") + std::strerror(errno));
  std::fflush(stderr);
  for (const int descriptor : {STDERR_FILENO, other_descriptor}) {
    const int copy = originals_.contains(descriptor) ? -1 : fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) continue;
    originals_[descriptor] = copy;
    dup2(fileno(file_), descriptor);
  }
}

StandardErrorCapture::~StandardErrorCapture() {
  std::fflush(stderr);
  for (const auto& [descriptor, copy] : originals_) {
    dup2(copy, descriptor);
    close(copy);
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
