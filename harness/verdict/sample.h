// Judging a call that is too large to judge whole, by a sample of its rows.
#pragma once

#include <functional>
#include <string>

#include "harness/checks/check.h"

namespace guardbit::harness {

/// What the reference needs to know of a call.
struct Call {
  const Op& op;
  const Inputs& inputs;
  const Json& options;
  reference::Contract contract;
};

/// 1 if the call can be judged whole; otherwise n, where one row in n is affordable. It is odd, so
/// that the sample meets every position within a tile whose height is a power of two.
int64_t affordable_stride(const Call& call, const Observation& seen);

struct SampledVerdict {
  Findings findings;
  std::string note;  ///< What was judged, for the result.
};

/// Gives the findings on some rows of a call, as if they were all of it. `main` marks the sample
/// itself; any others hold only rows with a NaN or an infinity.
using JudgeRows = std::function<Findings(const Observation&, const Oracle&, bool main)>;

/// Judges every stride-th row and the rows at the edges. All other outputs are looked at too: a row
/// is judged if it holds a NaN or an infinity, the largest output or the most zeros.
SampledVerdict judge_sample(const Call& call, const Observation& seen, int64_t stride,
                            const JudgeRows& judge);

}  // namespace guardbit::harness
