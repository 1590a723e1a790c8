#include "harness/causes/explain.h"

#include <algorithm>

namespace guardbit::harness {

void explain(const Evidence& evidence, Result& result) {
  const auto of_values = [](const Finding& f) { return related_checks(f.check, "bound"); };
  if (std::ranges::any_of(evidence.findings, of_values))
    result.cause = {"unknown", "none was found"};
}

}  // namespace guardbit::harness
