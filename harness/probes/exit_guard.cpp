#include "harness/probes/exit_guard.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace guardbit::harness {
namespace {

// A child that a kernel forks may exit as it likes.
std::atomic<pid_t> guarded_process = 0;
std::string guarded_kernel;
int message_descriptor = STDERR_FILENO;
int own_descriptor = -1;

}  // namespace

ExitGuard::ExitGuard(const std::string& kernel) {
  [[maybe_unused]] static const int registered =
      std::atexit(fail_if_guarded) + std::at_quick_exit(fail_if_guarded);
  guarded_kernel = kernel;
  own_descriptor = fcntl(message_descriptor, F_DUPFD_CLOEXEC, 0);
  guarded_process = getpid();
}

ExitGuard::~ExitGuard() {
  guarded_process = 0;
  if (own_descriptor >= 0) close(own_descriptor);
}

void ExitGuard::fail_if_guarded() {
  if (guarded_process != getpid()) return;
  std::fflush(nullptr);
  dprintf(own_descriptor,
          "\nguardbit: the kernel %s ended the process by calling exit, which is a failure. "
          "`guardbit run --load` survives that.\n",
          guarded_kernel.c_str());
  std::_Exit(1);
}

void ExitGuard::report_to(int descriptor) { message_descriptor = descriptor; }

}  // namespace guardbit::harness
