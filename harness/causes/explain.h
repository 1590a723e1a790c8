// From wrong values to where they lie and why.
#pragma once

#include <functional>
#include <string>

#include "harness/checks/check.h"

namespace guardbit::harness {

/// All that is known of one failure.
struct Evidence {
  const Case& c;
  const Inputs& inputs;
  const Json& options;  ///< With the kernel's defaults filled in.
  const Observation& seen;
  const Oracle& oracle;
  const Findings& findings;
  /// Calls the kernel again, on other inputs or in another layout. Empty if there is no kernel.
  std::function<Observation(const Inputs& inputs, const std::string& layout)> call_again;
};

/// Sets the result's `where` and `cause`, if its values are wrong.
void explain(const Evidence& evidence, Result& result);

}  // namespace guardbit::harness
