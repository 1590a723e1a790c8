// A traced function as an op, and how a dump holds one.
#pragma once

#include <memory>

#include "harness/cases/case.h"
#include "harness/ops/traced/tracer.h"
#include "harness/tensors/dump.h"

namespace guardbit::harness {

/// The op has no generator; with_variation gives it one. A malformed signature is a UsageError.
std::shared_ptr<const Op> traced_op(const Json& signature, Tracer::Function function,
                                    Tracer::Eager eager = nullptr);

/// How many of an op's arguments its kernel takes.
size_t kernel_arguments(const Op& op);

/// Whether an argument of a traced op is to stay as it is, even in the decoy.
bool stays_as_given(const Op& op, const std::string& argument);
/// Whether it is that, or is to stay within a range.
bool is_limited(const Op& op, const std::string& argument);

/// Adds a traced op's graph for these inputs, with its constants and the op's other arguments.
void store_graph(const Op& op, const Inputs& inputs, Dump& dump);

/// The op that a dump's graph defines, for the dump's own inputs; null if it has no graph.
std::shared_ptr<const Op> traced_op_in(const Dump& dump);

/// The case with its traced op, which does not survive being sent to a worker, read from its dump.
Case with_its_graph(Case c);

/// A traced op's arguments among the contents of a dump.
Inputs traced_inputs_in(const Signature& signature, const Dump& dump);

}  // namespace guardbit::harness
