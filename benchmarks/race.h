// Times a kernel beside its peers.
#pragma once

#include <optional>

#include "benchmarks/gate.h"
#include "benchmarks/machine.h"
#include "harness/cases/case.h"

namespace guardbit::bench {

struct RaceRules {
  double least_seconds;
  double most_seconds;
  /// Sampling goes on until the verdict against this is settled; without it, until the ratio is.
  const Record* baseline;
  bool makes_baseline;
  /// Whether the kernel was verified at these very sizes.
  bool verified_in_full;
};

/// Gives `outcome` its timing, or else the status and findings that say why it has none.
void race(const harness::Case& c, Machine& machine, const RaceRules& rules, Outcome& outcome);

}  // namespace guardbit::bench
