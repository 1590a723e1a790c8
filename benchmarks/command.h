// `guardbit bench`.
#pragma once

#include <vector>

#include "harness/cli/commands.h"

namespace guardbit::bench {

struct BenchOptions {
  harness::RunOptions run;  ///< The flags that `guardbit run` has too.
  harness::Names sizes;     ///< Each NAME=SIZE,NAME=SIZE...
  harness::Names settings;  ///< Each NAME=VALUE.
  std::optional<std::string> dtype;
  double seconds = 20;
  bool accept = false;
  bool list = false;
};

/// The selected workloads, as cases. `loaded` are the kernels that the libraries added.
std::vector<harness::Case> select_workloads(const BenchOptions& options,
                                            const harness::Names& loaded);

/// Returns the exit status, or throws if it cannot do as asked.
int bench_command(const BenchOptions& options);

}  // namespace guardbit::bench
