// A traced function as an op, and how a dump holds one.
#pragma once

#include <memory>

#include "harness/ops/traced/tracer.h"
#include "harness/tensors/dump.h"

namespace guardbit::harness {

/// The op has no generator; with_generator gives it one. A malformed signature is a UsageError.
std::shared_ptr<const Op> traced_op(const Json& signature, UserCode code);

/// The op that a dump's graph defines, for the dump's own inputs; null if it has no graph.
std::shared_ptr<const Op> traced_op_in(const Dump& dump);

/// How the name of a traced op begins.
inline constexpr const char* kTracedPrefix = "traced-";

}  // namespace guardbit::harness
