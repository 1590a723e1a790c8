#include <cstdint>
#include <iostream>

#include "harness/cli/commands.h"
#include "reports/comparison.h"

namespace guardbit::harness {

int compare_command(const CompareOptions& options) {
  constexpr size_t kMostListed = 10;
  const Run before = read_run(options.before);
  const reports::Comparison comparison =
      reports::compare_runs(before, read_run(options.after), options.device_types);
  const size_t most = options.verbose ? SIZE_MAX : kMostListed;
  std::cout << (options.markdown ? as_markdown(comparison, most) : describe(comparison, most));
  return comparison.differs() ? 1 : 0;
}

}  // namespace guardbit::harness
