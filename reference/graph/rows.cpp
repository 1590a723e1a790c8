#include "reference/graph/rows.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "reference/evaluator.h"
#include "reference/execution/stop.h"

namespace guardbit::reference {
namespace {

// A step of up to this many elements is computed whole. Those of a tile have up to the second.
constexpr int64_t kWholeElements = 1 << 22;
constexpr int64_t kTileElements = 1 << 20;

int64_t stride_of(const Shape& shape, size_t axis) {
  return element_count(std::span(shape).subspan(axis + 1));
}

// Some rows of a step. Element n of the step lies in the row n / inner % rows, so rows are still
// known after a reshape. With an `inner` of 0 this is the whole step.
struct StepRows {
  int64_t step;
  int64_t inner = 0;

  auto operator<=>(const StepRows&) const = default;
};

// A graph that computes `count` of the rows along one axis of another's outputs.
class Tile {
 public:
  Tile(const Graph& whole, size_t axis, int64_t count)
      : rows(whole.steps[whole.outputs[0]].shape[axis]),
        graph{whole.steps, {}},
        whole_(whole),
        count_(count) {
    std::map<StepRows, int64_t> numbers;
    for (const int64_t output : whole.outputs)
      numbers[outputs.emplace_back(output, stride_of(whole.steps[output].shape, axis))] = 0;
    // A step's arguments come before it, so this loop meets all that it adds.
    for (auto at = numbers.rbegin(); at != numbers.rend(); ++at) {
      if (const std::optional<Need> need = need_of(at->first)) {
        for (const StepRows& arg : need->args) numbers.try_emplace(arg);
      }
    }
    for (auto& [part, number] : numbers) {
      number = part.inner == 0 ? part.step : std::ssize(graph.steps);
      if (part.inner == 0) {
        shared.insert(part.step);
      } else if (std::optional<Need> need = need_of(part)) {
        Step& step = graph.steps.emplace_back(std::move(need->step));
        std::ranges::transform(need->args, step.args.begin(),
                               [&](const StepRows& arg) { return numbers.at(arg); });
      } else {
        cuts[number] = part;
        graph.steps.push_back(leaf_like(whole.steps[part.step], shape_of(part)));
      }
    }
    for (const StepRows& output : outputs) graph.outputs.push_back(numbers.at(output));
  }

  const int64_t rows;
  Graph graph;               // The whole graph's steps, and then the tile's.
  std::set<int64_t> shared;  // The former that the latter read.
  // The tile's leaves, each with the rows of a whole step that it stands for.
  std::map<int64_t, StepRows> cuts;
  std::vector<StepRows> outputs;

  // Where element n of some rows, from `first` on, lies in their step.
  int64_t position(const StepRows& part, int64_t first, int64_t n) const {
    const int64_t run = count_ * part.inner;
    return (n / run * rows + first) * part.inner + n % run;
  }

 private:
  struct Need {
    Step step;
    std::vector<StepRows> args = {};
  };

  static Step leaf_like(const Step& step, Shape shape) {
    Step leaf;
    leaf.op = step.op == "input" ? "input" : "constant";
    leaf.name = step.name;
    leaf.shape = std::move(shape);
    return leaf;
  }

  // The one axis that holds the rows.
  std::optional<size_t> axis_of(const StepRows& part) const {
    const Shape& shape = whole_.steps[part.step].shape;
    for (size_t axis = 0; axis < shape.size() && element_count(shape) > 0; ++axis) {
      const int64_t stride = stride_of(shape, axis);
      if (part.inner % stride == 0 && stride * shape[axis] % (part.inner * rows) == 0) return axis;
    }
    return std::nullopt;
  }

  Shape shape_of(const StepRows& part) const {
    Shape shape = whole_.steps[part.step].shape;
    int64_t& size = shape.at(axis_of(part).value_or(0));
    size = size / rows * count_;
    return shape;
  }

  // Nothing, if these rows can only be cut from the whole step.
  std::optional<Need> need_of(const StepRows& part) const {
    const Step& step = whole_.steps[part.step];
    if (part.inner == 0 || is_leaf(step) || step.blocks) return std::nullopt;
    const size_t axis = axis_of(part).value_or(0);
    const auto from_end = static_cast<int64_t>(step.shape.size() - axis);
    const int64_t within = part.inner / stride_of(step.shape, axis);
    // An argument's rows along an axis from its end, unless it is broadcast along that.
    const auto along = [&](int64_t arg, int64_t place) {
      const Shape& shape = whole_.steps[arg].shape;
      const bool has_it = place <= std::ssize(shape) && shape[shape.size() - place] > 1;
      return StepRows{arg, has_it ? within * stride_of(shape, shape.size() - place) : 0};
    };
    Need need{step};
    need.step.shape = shape_of(part);
    for (const int64_t arg : step.args) need.args.push_back(along(arg, from_end));

    if (step.op == "reshape") {
      need.args[0].inner = part.inner;
    } else if (step.op == "as_strided") {
      if (!fit_view(need, axis, within)) return std::nullopt;
    } else if (step.op == "linear" && from_end <= 2) {
      need.args = {{step.args[0]}, {step.args[1]}};
      need.args[2 - from_end] = along(step.args[2 - from_end], 2);
    } else if (step.op == "gather" && from_end == 2) {
      need.args[0].inner = 0;
    } else if (from_end == mixed_axis(step)) {
      return std::nullopt;
    }
    const auto fits = [&](const StepRows& arg) { return arg.inner == 0 || axis_of(arg); };
    return std::ranges::all_of(need.args, fits) ? std::optional(need) : std::nullopt;
  }

  // Whether a view's rows are rows of its source too, which windows that overlap are not.
  bool fit_view(Need& need, size_t axis, int64_t within) const {
    Step& view = need.step;
    if (view.strides.size() != view.shape.size() || std::ranges::min(view.strides) < 0 ||
        std::ranges::max(view.strides) > element_count(whole_.steps[view.args[0]].shape))
      return false;
    const int64_t inner = need.args[0].inner = view.strides[axis] * within;
    if (inner == 0) return true;
    const int64_t period = inner * rows;
    int64_t reach = view.offset % period + inner - view.strides[axis];
    view.offset = view.offset / period * inner * count_ + view.offset % period;
    for (size_t i = 0; i < view.shape.size(); ++i) {
      if (i == axis) continue;
      if (view.strides[i] % period == 0) {
        view.strides[i] = view.strides[i] / rows * count_;
      } else {
        reach += (view.shape[i] - 1) * view.strides[i];
      }
    }
    return reach < inner;
  }

  const Graph& whole_;
  int64_t count_;
};

// With only the steps that its outputs need.
Graph pruned(const Graph& graph) {
  std::map<int64_t, int64_t> numbers;
  for (const int64_t output : graph.outputs) numbers[output] = 0;
  for (auto at = numbers.rbegin(); at != numbers.rend(); ++at) {
    for (const int64_t arg : graph.steps[at->first].args) numbers.try_emplace(arg);
  }
  Graph kept;
  for (auto& [old, number] : numbers) {
    number = std::ssize(kept.steps);
    for (int64_t& arg : kept.steps.emplace_back(graph.steps[old]).args) arg = numbers.at(arg);
  }
  for (const int64_t output : graph.outputs) kept.outputs.push_back(numbers.at(output));
  return kept;
}

int64_t largest_computed(std::span<const Step> steps) {
  int64_t largest = 0;
  for (const Step& step : steps)
    largest = std::max(largest, is_leaf(step) ? 0 : element_count(step.shape));
  return largest;
}

// Whether every output has more than one position along this axis, and as many.
bool is_common_axis(const Graph& graph, size_t axis) {
  return !graph.outputs.empty() && std::ranges::all_of(graph.outputs, [&](int64_t output) {
    const Shape& shape = graph.steps[output].shape;
    return axis < shape.size() && shape[axis] > 1 && element_count(shape) > 0 &&
           shape[axis] == graph.steps[graph.outputs[0]].shape[axis];
  });
}

// The step whose whole result a cut is read from. A view is never made whole.
int64_t source_of(const Graph& graph, const StepRows& cut) {
  const Step& step = graph.steps[cut.step];
  return step.op == "as_strided" ? step.args[0] : cut.step;
}

// Computes once all that the tiles read whole or are cut from.
Graph shared_part(const Graph& graph, const Tile& tile) {
  std::set<int64_t> steps = tile.shared;
  for (const auto& [leaf, cut] : tile.cuts) steps.insert(source_of(graph, cut));
  std::erase_if(steps, [&](int64_t step) { return is_leaf(graph.steps[step]); });
  return {graph.steps, {steps.begin(), steps.end()}};
}

struct TileShape {
  size_t axis;
  int64_t count;
};

std::optional<TileShape> best_tile_shape(const Graph& graph) {
  const int64_t largest = largest_computed(graph.steps);
  if (largest <= kWholeElements || graph.outputs.empty()) return std::nullopt;
  std::optional<TileShape> best;
  int64_t least = largest / 2 + 1;
  for (size_t axis = 0; axis < graph.steps[graph.outputs[0]].shape.size(); ++axis) {
    if (!is_common_axis(graph, axis)) continue;
    const Tile tile(graph, axis, 1);
    const int64_t row = std::max<int64_t>(
        1, largest_computed(std::span(tile.graph.steps).subspan(graph.steps.size())));
    const int64_t peak =
        std::max({kTileElements, row, largest_computed(pruned(shared_part(graph, tile)).steps)});
    if (peak >= least) continue;
    least = peak;
    best = {axis, std::clamp<int64_t>(kTileElements / row, 1, tile.rows)};
  }
  return best;
}

class TiledEvaluation {
 public:
  TiledEvaluation(const Graph& graph, const Tile& any_tile, const Leaves& leaves,
                  Evaluator& evaluator, const StepHook& hook)
      : graph_(graph), leaves_(leaves), evaluator_(evaluator), hook_(hook) {
    const Graph shared = shared_part(graph, any_tile);
    std::vector<Array> arrays = evaluate(pruned(shared), leaves, evaluator, hook);
    for (size_t i = 0; i < arrays.size(); ++i) shared_[shared.outputs[i]] = std::move(arrays[i]);
    for (const int64_t output : graph.outputs)
      outputs.emplace_back(&evaluator, graph.steps[output].shape);
  }

  std::vector<Array> outputs;

  void add(Tile tile, int64_t first) {
    std::map<int64_t, Array> cut_out;
    for (const auto& [leaf, cut] : tile.cuts) cut_out[leaf] = read(tile, leaf, first);
    // Each leaf of the tile's graph says in `terms` which step it stands for.
    for (int64_t i = 0; i < std::ssize(tile.graph.steps); ++i) {
      Step& step = tile.graph.steps[i];
      if (!tile.shared.contains(i) && !tile.cuts.contains(i)) continue;
      step.op = "constant";
      step.args.clear();
      step.terms = i;
    }
    const auto leaves = [&](const Step& leaf) {
      return cut_out.contains(leaf.terms) ? Operand(cut_out.at(leaf.terms)) : whole(leaf.terms);
    };
    const std::vector<Array> parts = evaluate(pruned(tile.graph), leaves, evaluator_, hook_);
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto place = [&](int64_t n) { return tile.position(tile.outputs[i], first, n); };
      for (int64_t n = 0; n < parts[i].size(); ++n) outputs[i].data[place(n)] = parts[i].data[n];
      for (const auto& [n, choices] : parts[i].open_choices)
        outputs[i].open_choices[place(n)] = choices;
      outputs[i].distinct = parts[i].distinct;
    }
  }

 private:
  Operand whole(int64_t step) const {
    return shared_.contains(step) ? Operand(shared_.at(step))
                                  : read_leaf(graph_.steps[step], leaves_);
  }

  Array read(const Tile& tile, int64_t leaf, int64_t first) const {
    const StepRows& cut = tile.cuts.at(leaf);
    const Step& step = graph_.steps[cut.step];
    const Operand source = whole(source_of(graph_, cut));
    const bool is_view = step.op == "as_strided";
    if (is_view) require_view_within(source.size(), step.shape, step.strides, step.offset);
    Array out(&evaluator_, tile.graph.steps[leaf].shape);
    evaluator_.work += 10 * out.size();
    // Elements are read in runs that lie evenly apart in the source.
    const int64_t run = cut.inner % step.shape.back() == 0 ? step.shape.back() : 1;
    for (int64_t n = 0; n < out.size(); n += run) {
      if (n / run % 1024 == 0) stop_if_due();
      int64_t rest = tile.position(cut, first, n);
      int64_t start = is_view ? step.offset : rest;
      for (size_t axis = step.shape.size(); is_view && axis-- > 0; rest /= step.shape[axis])
        start += rest % step.shape[axis] * step.strides[axis];
      source.read_dense(start, is_view ? step.strides.back() : 1, !evaluator_.witness(),
                        std::span(out.data).subspan(n, run));
    }
    return out;
  }

  const Graph& graph_;
  const Leaves& leaves_;
  Evaluator& evaluator_;
  const StepHook& hook_;
  std::map<int64_t, Array> shared_;
};

}  // namespace

std::vector<std::string> row_inputs(const Graph& graph) {
  if (!is_common_axis(graph, 0)) return {};
  const Tile tile(graph, 0, 1);
  std::set<std::string> names;
  for (const auto& [leaf, cut] : tile.cuts) {
    const Step& step = graph.steps[cut.step];
    if (step.op != "input" || step.shape[0] != tile.rows || cut.inner != stride_of(step.shape, 0))
      return {};
    names.insert(step.name);
  }
  const Graph shared = pruned({graph.steps, {tile.shared.begin(), tile.shared.end()}});
  const auto is_read_whole = [&](const Step& step) {
    return step.op == "input" && names.contains(step.name);
  };
  if (std::ranges::any_of(shared.steps, is_read_whole)) return {};
  return {names.begin(), names.end()};
}

Graph with_rows(const Graph& graph, int64_t count) { return pruned(Tile(graph, 0, count).graph); }

std::vector<Array> evaluate_in_tiles(const Graph& graph, const Leaves& leaves, Evaluator& evaluator,
                                     const StepHook& hook) {
  const std::optional<TileShape> shape = best_tile_shape(graph);
  if (!shape) return evaluate(graph, leaves, evaluator, hook);
  const Tile usual(graph, shape->axis, shape->count);
  TiledEvaluation evaluation(graph, usual, leaves, evaluator, hook);
  for (int64_t first = 0; first < usual.rows; first += shape->count)
    evaluation.add(Tile(graph, shape->axis, std::min(shape->count, usual.rows - first)), first);
  return std::move(evaluation.outputs);
}

}  // namespace guardbit::reference
