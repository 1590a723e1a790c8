// How large each value of a call gets, and whether the 16-bit formats can hold it.
#pragma once

#include <string>

#include "harness/checks/oracle.h"

namespace guardbit::reports {

/// A table of the inputs, the reference's named intermediates and the results.
std::string describe_headroom(const harness::Inputs& inputs, const harness::Oracle& oracle);

}  // namespace guardbit::reports
