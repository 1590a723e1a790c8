#include "reference/graph/edits.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace guardbit::reference {
namespace {

// Functions that are taken for each other.
const std::vector<std::set<std::string>> kAlike{{"gelu", "gelu_tanh", "silu"},
                                                {"sigmoid", "tanh", "silu"},
                                                {"sin", "cos"},
                                                {"sqrt", "rsqrt", "reciprocal"},
                                                {"exp", "expm1"},
                                                {"log", "log1p"},
                                                {"softmax", "log_softmax"},
                                                {"floor", "ceil", "trunc", "round"},
                                                {"lt", "le"}};

// The operand that changes nothing, and the word for an operand.
const std::map<std::string, std::pair<double, const char*>> kNeutral{
    {"add", {0, "term"}},
    {"add_to_sum", {0, "term"}},
    {"mul", {1, "factor"}},
    {"div", {1, "divisor"}},
    {"maximum", {-kInfinity, "limit"}}};

Step step_of(std::string op, Indices args, Shape shape, double number = 0) {
  Step step;
  step.op = std::move(op);
  step.args = std::move(args);
  step.shape = std::move(shape);
  step.number = number;
  return step;
}

// As the user knows it: an argument, a number, or a name in the trace.
std::string name_of(const Graph& graph, int64_t index) {
  const Step* step = &graph.steps[index];
  while (step->name.empty() && step->args.size() == 1) step = &graph.steps[step->args[0]];
  if (step->op == "number") return fmt::format("{:.6g}", step->number);
  if (step->op == "constant") return "a constant tensor";
  return fmt::format("\"{:.100}\"", step->name.empty() ? step->op : step->name);
}

class StepEdits {
 public:
  StepEdits(const Graph& graph, int64_t index, std::vector<Edit>& edits)
      : graph_(graph), index_(index), step_(graph.steps[index]), edits_(edits) {}

  void add_all() {
    swap_function();
    change_operands();
    if (step_.op == "number" && step_.number > 2 && std::floor(step_.number) == step_.number) {
      Step less = step_;
      --less.number;
      add(fmt::format("{} is used in place of {}", less.number, step_.number), {less});
    }
    if (step_.op == "where") {
      for (const double truth : {0, 1})
        replace_operand(0, truth, fmt::format("a choice always takes {}", operand(2 - truth)));
    }
    if (step_.op == "gather") {
      Step earlier = step_;
      earlier.args[1] = index_ + 1;
      add(fmt::format("{} is read one place too early", operand(0)),
          {step_of("number", {}, {1}, -1),
           step_of("add", {step_.args[1], index_}, graph_.steps[step_.args[1]].shape), earlier});
    }
  }

 private:
  std::string operand(size_t arg) const { return name_of(graph_, step_.args[arg]); }

  void add(std::string description, std::vector<Step> steps) {
    edits_.push_back({std::move(description), index_, std::move(steps)});
  }

  void swap_function() {
    bool is_function = step_.op == "abs" || step_.op == "neg" || step_.op == "square";
    for (const std::set<std::string>& alike : kAlike) {
      if (!alike.contains(step_.op)) continue;
      is_function = step_.args.size() == 1;
      for (const std::string& other : alike) {
        Step swapped = step_;
        swapped.op = other;
        if (other != step_.op)
          add(fmt::format("{} is used in place of {}, on {}", other, step_.op, operand(0)),
              {swapped});
      }
    }
    if (!is_function) return;
    add(fmt::format("{} is not applied to {}", step_.op == "neg" ? "the minus sign" : step_.op,
                    operand(0)),
        {step_of("reshape", step_.args, step_.shape)});
  }

  void replace_operand(size_t arg, double number, std::string description) {
    Step changed = step_;
    changed.args[arg] = index_;
    add(std::move(description),
        {step_of("number", {}, graph_.steps[step_.args[arg]].shape, number), changed});
  }

  void change_operands() {
    if (!kNeutral.contains(step_.op)) return;
    const auto& [neutral, word] = kNeutral.at(step_.op);
    for (size_t arg = step_.op == "div" ? 1 : 0; arg < 2; ++arg) {
      replace_operand(arg, neutral, fmt::format("the {} {} is left out", word, operand(arg)));
      if (neutral != 0) continue;
      Step opposite = step_;
      opposite.args[arg] = index_;
      add(fmt::format("the term {} has the wrong sign", operand(arg)),
          {step_of("neg", {step_.args[arg]}, graph_.steps[step_.args[arg]].shape), opposite});
    }
  }

  const Graph& graph_;
  int64_t index_;
  const Step& step_;
  std::vector<Edit>& edits_;
};

}  // namespace

std::vector<Edit> small_edits(const Graph& graph) {
  std::vector<Edit> edits;
  for (int64_t i = std::ssize(graph.steps) - 1; i >= 0; --i) StepEdits(graph, i, edits).add_all();
  return edits;
}

Graph edited(const Graph& graph, const Edit& edit) {
  const auto moved = [&](int64_t i) { return i < edit.index ? i : i + std::ssize(edit.steps) - 1; };
  Graph result{{graph.steps.begin(), graph.steps.begin() + edit.index}, {}};
  result.steps.insert(result.steps.end(), edit.steps.begin(), edit.steps.end());
  for (Step step : std::span(graph.steps).subspan(edit.index + 1)) {
    std::ranges::transform(step.args, step.args.begin(), moved);
    result.steps.push_back(std::move(step));
  }
  std::ranges::transform(graph.outputs, std::back_inserter(result.outputs), moved);
  return result;
}

}  // namespace guardbit::reference
