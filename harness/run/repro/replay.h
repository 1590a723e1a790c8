// Running a bundle again, and saying how that compares with the failure that it holds.
#pragma once

#include <string>

#include "harness/run/repro/bundle.h"

namespace guardbit::harness {

struct Replay {
  Failure now;  ///< Its result may be a pass.
  std::string text;
};

/// Runs the bundle's case with `kernel`, on the device that `invoke` uses and `here` describes.
Replay replay(const Bundle& bundle, const std::string& kernel, const Invoker& invoke,
              const RunSettings& here);

/// Judges the outputs that the bundle holds, with no kernel.
Replay replay_stored(const Bundle& bundle);

}  // namespace guardbit::harness
