// A reference given as data: a list of steps, each one of this folder's primitives.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "reference/array.h"
#include "reference/blocks/block_format.h"
#include "reference/format.h"
#include "reference/product/operand.h"

namespace guardbit::reference {

struct Step {
  std::string op;
  Indices args;  ///< Earlier steps.
  Shape shape;   ///< Of the result, with at least one axis.
  /// Of the tensor that "input" or "constant" reads, or of the value that is rounded.
  std::string name;
  std::optional<Format> format;  ///< Of the result, as the traced function holds it.
  double number = 0;
  Shape strides;
  int64_t offset = 0;  ///< Of a view; or the lowest value of an "integer" step's type.
  int64_t terms = 0;   ///< Of the sum that "add_to_sum" adds to; or the bits of that type.
  std::optional<BlockFormat> blocks;  ///< Of a step that quantises or decodes.
};

inline bool is_leaf(const Step& step) { return step.op == "input" || step.op == "constant"; }

/// The axis, counted from 1 at the end, along which a step's elements affect each other; or 0.
int64_t mixed_axis(const Step& step);

struct Graph {
  std::vector<Step> steps;
  Indices outputs;

  /// Throws std::invalid_argument unless every step is a known one, on steps before it.
  void validate() const;
};

/// Gives the tensor that an "input" or a "constant" step names.
using Leaves = std::function<Operand(const Step&)>;
/// That tensor. One of another shape than the step's throws std::invalid_argument.
Operand read_leaf(const Step& step, const Leaves& leaves);
/// Sees each step's result, and may change it.
using StepHook = std::function<void(const Step&, Array&)>;

/// The outputs of a valid graph, before their last rounding. For each of the outputs `split`, the
/// last product on the way to it may round its partial sums.
std::vector<Array> evaluate(const Graph& graph, const Leaves& leaves, Evaluator& evaluator,
                            const StepHook& hook = nullptr, const Indices& split = {});

}  // namespace guardbit::reference
