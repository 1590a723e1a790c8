// The small mistakes that a kernel for a graph may make, each as a change to that graph.
#pragma once

#include <string>
#include <vector>

#include "reference/graph/graph.h"

namespace guardbit::reference {

/// One step, in another form.
struct Edit {
  std::string description;
  int64_t index;
  /// The last takes the step's place. An argument from `index` on stands for one of these.
  std::vector<Step> steps;
};

/// Those of the last steps first.
std::vector<Edit> small_edits(const Graph& graph);

Graph edited(const Graph& graph, const Edit& edit);

}  // namespace guardbit::reference
