#pragma once

#include "harness/run/repro/bundle.h"

namespace guardbit::harness {

/// A program that needs only ggml, and fails for as long as the fault is there.
std::string c_program_of(const Bundle& bundle);

}  // namespace guardbit::harness
