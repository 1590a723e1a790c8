// A quantised weight by name from a checkpoint. The tensors beside it tell its format. The readers
// are among checkpoint_readers().
#pragma once

#include "harness/cases/case.h"
#include "harness/ops/op.h"

namespace guardbit::harness {

/// Throws a UsageError that names the source, if the argument is a quantised weight whose tensors
/// do not fit its format. A case may overrule the reader's, so the reader cannot tell.
void require_fitting(const Argument& argument, const Source& source, const Inputs& inputs);

}  // namespace guardbit::harness
