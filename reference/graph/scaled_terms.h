// Finds the sums whose terms a sound kernel may scale, though the trace does not say so.
#pragma once

#include "reference/graph/graph.h"

namespace guardbit::reference {

/// A valid graph, with a step before two more kinds of sum:
/// - "for_running_mean" before a mean that is subtracted;
/// - "at_any_scale" before a scaled product of one row or one column, which has no more elements
///   than its scales.
/// A trace is part of a case's identity, so this is no part of tracing.
Graph with_scaled_terms(const Graph& graph);

}  // namespace guardbit::reference
