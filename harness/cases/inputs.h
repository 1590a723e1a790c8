// Where a call's inputs come from: a generator or files.
#pragma once

#include <cstdint>

#include "harness/cases/case.h"
#include "harness/ops/op.h"
#include "harness/tensors/dump.h"
#include "harness/tensors/host_tensor.h"

namespace guardbit::harness {

/// The case's `arguments`, with the defaults of those that it leaves out.
Json parameters_of(const Case& c);

/// What its block formats make each of a generated case's sizes a multiple of.
Sizes size_multiples(const Case& c);

/// Generates or reads a case's inputs, and validates them.
Inputs make_inputs(const Case& c, uint64_t seed);

/// A hash of the inputs' names, dtypes, shapes and bits.
std::string hash_of(const Inputs& inputs);

/// Reads an op's arguments from files, with `scalars` taking precedence over their metadata.
/// The op's meaningful options, where the metadata has them, come back among the scalars.
Inputs read_inputs(const Op& op, const Sources& sources, const Json& scalars);

/// Inputs and outputs under the names that inputs_in and outputs_in look for.
Dump dump_of(const Op& op, const Inputs& inputs, const Tensors& outputs);

/// Whether a tensor of a dump goes by the name of one of the op's arguments or outputs.
bool is_named_by(const Op& op, const std::string& tensor);

/// An op's arguments among the contents of a dump, not yet validated.
Inputs inputs_in(const Op& op, const Dump& dump);

/// An op's outputs among the contents of a dump.
Tensors outputs_in(const Op& op, const Dump& dump, const std::string& source);

/// Adds `scalars`, loads objects that are given by their paths, and validates.
Inputs complete(const Op& op, Inputs inputs, const Json& scalars);

}  // namespace guardbit::harness
