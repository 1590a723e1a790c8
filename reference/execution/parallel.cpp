#include "reference/execution/parallel.h"

#include <exception>
#include <vector>

#include "reference/execution/float_environment.h"
#include "reference/execution/stop.h"

namespace guardbit::reference {
namespace {

// On a busy machine a second thread may have to wait for several time slices.
constexpr int64_t kWorthThreads = 4'000'000;

}  // namespace

void parallel_for(int64_t count, int64_t nanoseconds, const std::function<void(int64_t)>& task) {
  if (count < 2 || nanoseconds < kWorthThreads) {
    for (int64_t i = 0; i < count; ++i) {
      stop_if_due();
      task(i);
    }
    return;
  }
  std::vector<std::exception_ptr> errors(count);
  const TimeLimit::Deadline deadline = TimeLimit::in_force();
#pragma omp parallel
  {
    const FloatEnvironment standard;
    const TimeLimit limit(deadline);
#pragma omp for schedule(dynamic)
    for (int64_t i = 0; i < count; ++i) {
      try {
        stop_if_due();
        task(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace guardbit::reference
