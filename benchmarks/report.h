// Outcomes as a person reads them.
#pragma once

#include <string>
#include <vector>

#include "benchmarks/outcome.h"

namespace guardbit::bench {

/// A headline, a line for the kernel and for each peer, then findings and notes.
std::string describe(const Outcome& outcome);

/// "9 workloads: 1 slower, 8 same"
std::string summarise(const std::vector<Outcome>& outcomes);

}  // namespace guardbit::bench
