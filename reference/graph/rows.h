// Finds what a few rows of a graph's outputs need, so that they can be computed on their own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reference/graph/graph.h"

namespace guardbit::reference {

/// The inputs whose rows (first axis) each affect only the same row of every output. There are
/// none if rows affect each other, or if a result depends on where its row stands.
std::vector<std::string> row_inputs(const Graph& graph);

/// The graph for `count` rows of those inputs.
Graph with_rows(const Graph& graph, int64_t count);

/// As `evaluate`. If a step is large, this takes a few positions of an output axis at a time.
std::vector<Array> evaluate_in_tiles(const Graph& graph, const Leaves& leaves, Evaluator& evaluator,
                                     const StepHook& hook = nullptr);

}  // namespace guardbit::reference
