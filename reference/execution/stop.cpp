#include "reference/execution/stop.h"

#include <algorithm>
#include <atomic>

namespace guardbit::reference {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> is_interrupted = false;
thread_local TimeLimit::Deadline thread_deadline = TimeLimit::Deadline::max();

TimeLimit::Deadline from_now(double seconds) {
  const std::chrono::duration<double> span(std::min(seconds, 1e6));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(span);
}

}  // namespace

void set_interrupted(bool interrupted) { is_interrupted = interrupted; }

TimeLimit::TimeLimit(std::optional<double> seconds)
    : TimeLimit(seconds ? from_now(*seconds) : Deadline::max()) {}

TimeLimit::TimeLimit(Deadline deadline) : outer_(thread_deadline) {
  thread_deadline = std::min(outer_, deadline);
}

TimeLimit::~TimeLimit() { thread_deadline = outer_; }

TimeLimit::Deadline TimeLimit::in_force() { return thread_deadline; }

void stop_if_due() {
  if (is_interrupted.load(std::memory_order_relaxed)) throw Interrupted();
  if (thread_deadline != TimeLimit::Deadline::max() && Clock::now() > thread_deadline)
    throw OutOfTime();
}

}  // namespace guardbit::reference
