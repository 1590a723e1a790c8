// What happens to a traced reference when each step is held in its own dtype.
#pragma once

#include <optional>
#include <string>

#include "harness/ops/traced/tracer.h"

namespace guardbit::harness {

struct RangeTrial {
  RangeTrial(const Tracer& tracer, const Inputs& inputs);

  /// Why no kernel can be held to the reference on values of this family, if none can.
  std::optional<std::string> problem(const std::string& family, bool allows_infinity) const;

  std::optional<std::string> overflow;  ///< The dtype that could not hold a step.
  bool gives_nan = false;
  bool gives_infinity = false;
};

}  // namespace guardbit::harness
