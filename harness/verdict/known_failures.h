// Telling the faults that a device is known to have from any other of the same call.
#pragma once

#include "harness/checks/check.h"
#include "harness/probes/subject.h"

namespace guardbit::harness {

/// Makes a wrong result a known failure if all is right besides the elements that were left
/// unwritten, and the values of the rows that a known overflow reaches.
void excuse_known_faults(const DeviceTerms& known, Observation seen, const Oracle& oracle,
                         Result& result);

/// The result of a process that died, as a known failure if it said what was expected.
Result excuse_known_abort(const std::optional<KnownAbort>& known, Result result);

}  // namespace guardbit::harness
