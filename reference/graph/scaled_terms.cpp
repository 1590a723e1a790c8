#include "reference/graph/scaled_terms.h"

#include <algorithm>
#include <set>

namespace guardbit::reference {
namespace {

// The step that computed these elements, before they were moved or rounded.
int64_t computed_by(const Graph& graph, int64_t index) {
  static const std::set<std::string> passing{"reshape", "as_strided", "could_round", "may_round"};
  while (passing.contains(graph.steps[index].op)) index = graph.steps[index].args[0];
  return index;
}

bool scales(const Step& step) { return step.op == "mul" || step.op == "div"; }

bool is_one_line(const Step& step) {
  return step.op == "linear" && step.shape.size() > 1 &&
         std::ranges::count(std::span(step.shape).last(2), 1) > 0;
}

std::set<int64_t> sums_to_scale(const Graph& graph) {
  std::set<int64_t> sums;
  for (const Step& step : graph.steps) {
    const Step& scaling = step.op == "neg" ? graph.steps[computed_by(graph, step.args[0])] : step;
    for (size_t n = 0; scales(scaling) && n < (scaling.op == "mul" ? 2 : 1); ++n) {
      const int64_t index = computed_by(graph, scaling.args[n]);
      const Step& sum = graph.steps[index];
      const bool is_mean = step.op == "neg" && sum.op == "sum";
      const bool is_marked = !sum.args.empty() && graph.steps[sum.args[0]].op == "at_any_scale";
      if (is_mean || (step.op != "neg" && is_one_line(sum) && !is_marked)) sums.insert(index);
    }
  }
  return sums;
}

}  // namespace

Graph with_scaled_terms(const Graph& graph) {
  const std::set<int64_t> sums = sums_to_scale(graph);
  Graph result;
  Indices moved;
  for (Step step : graph.steps) {
    for (int64_t& arg : step.args) arg = moved[arg];
    if (sums.contains(std::ssize(moved))) {
      Step terms;
      terms.op = step.op == "sum" ? "for_running_mean" : "at_any_scale";
      const Step& source = result.steps[step.args[0]];
      terms.args = source.op == "at_any_scale" ? source.args : Indices{step.args[0]};
      terms.shape = result.steps[step.args[0]].shape;
      step.args[0] = std::ssize(result.steps);
      result.steps.push_back(std::move(terms));
    }
    moved.push_back(std::ssize(result.steps));
    result.steps.push_back(std::move(step));
  }
  for (const int64_t output : graph.outputs) result.outputs.push_back(moved[output]);
  return result;
}

}  // namespace guardbit::reference
