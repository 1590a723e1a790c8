// Spreading independent tasks over the cores.
#pragma once

#include <cstdint>
#include <functional>

namespace guardbit::reference {

/// Calls task(i) for each i below `count`, on OpenMP's threads if `nanoseconds`, a guess at the
/// time of all together, makes that worth while. Throws what the first failing task threw.
/// Callers cut their work by its size alone, so that no result depends on the number of threads.
void parallel_for(int64_t count, int64_t nanoseconds, const std::function<void(int64_t)>& task);

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

}  // namespace guardbit::reference
