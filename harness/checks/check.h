// A check is a pure function of an observation and an expectation.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/checks/oracle.h"
#include "harness/probes/observation.h"
#include "harness/results/result.h"

namespace guardbit::harness {

struct ScoresAndLimits;

struct Expectation {
  const Oracle& oracle;
  Expected expected = {};
  int64_t counted_calls = 0;  ///< How many of the first calls the expected counts cover.
  std::string output_device = {};
  /// If given, receives each output's scores with the limits that they were held to.
  std::vector<ScoresAndLimits>* scored = nullptr;
};

/// Findings are listed in this order.
enum class Stage {
  kCall,    ///< Always runs.
  kValues,  ///< Runs only when the outputs have the right shapes and dtypes.
  kEffects  ///< Runs unless the kernel crashed.
};

using Check = void (*)(const Observation&, const Expectation&, Findings&);

/// Adds a check, which files findings under these of kChecks. Each check's file calls this once.
bool register_check(const Names& names, Stage stage, Check check);

Findings run_checks(const Observation& seen, const Expectation& expectation);

/// Whether the outputs have the count, shapes and dtypes of the reference's.
bool comparable(const Observation& seen, const Oracle& oracle);

/// Whether two checks can fail from one cause, as any two that judge values can.
bool related_checks(const std::string& a, const std::string& b);

}  // namespace guardbit::harness
