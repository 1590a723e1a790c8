#include "reference/graph/graph.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <stdexcept>
#include <utility>

#include "reference/blocks/scale_link.h"
#include "reference/elementwise.h"
#include "reference/evaluator.h"
#include "reference/graph/blocks.h"
#include "reference/graph/decisions.h"
#include "reference/graph/indexing.h"
#include "reference/graph/integers.h"
#include "reference/softmax.h"
#include "reference/sums.h"

namespace guardbit::reference {
namespace {

bool is_comparison(const Step& step) {
  return step.op == "lt" || step.op == "le" || step.op == "eq";
}
bool is_arithmetic(const Step& step) { return step.format == kFloat32; }

// One evaluation. A leaf is unpacked only if more than a matrix product reads it, and a result is
// kept only until its last use.
class Evaluation {
 public:
  Evaluation(const Graph& graph, const Leaves& leaves, Evaluator& evaluator)
      : evaluator(evaluator),
        graph_(graph),
        leaves_(leaves),
        values_(graph.steps.size()),
        uses_(graph.steps.size()) {
    for (const Step& each : graph.steps) {
      for (const int64_t arg : each.args) ++uses_[arg];
    }
    for (const int64_t output : graph.outputs) ++uses_[output];
  }

  Evaluator& evaluator;
  Indices split_products;

  void start(int64_t index) { index_ = index; }
  bool is_split() const { return std::ranges::count(split_products, index_) > 0; }
  const Step& step() const { return graph_.steps[index_]; }

  // The step of arithmetic or the leaf that an argument's elements come from, unchanged.
  const Step& origin(const Step& reader, size_t arg) const {
    static const std::set<std::string> passing{"could_round", "neg", "reshape", "as_strided",
                                               "in_any_order"};
    const Step* source = &graph_.steps[reader.args[arg]];
    while (passing.contains(source->op)) source = &graph_.steps[source->args[0]];
    return *source;
  }

  const Array& operator[](size_t arg) { return value(step().args[arg]); }
  // An argument, to be changed in place.
  Array take(size_t arg) { return take_step(step().args[arg]); }
  Array take_step(int64_t index) {
    if (uses_[index] == 1) return std::move(value(index));
    return value(index);
  }
  Operand operand(size_t arg) {
    const int64_t index = step().args[arg];
    return values_[index] ? Operand(*values_[index]) : leaf(index);
  }

  void release(int64_t index) {
    if (--uses_[index] == 0) values_[index].reset();
  }
  void finish(Array result) {
    for (const int64_t arg : step().args) release(arg);
    values_[index_] = std::move(result);
  }

 private:
  Operand leaf(int64_t index) const { return read_leaf(graph_.steps[index], leaves_); }

  Array& value(int64_t index) {
    if (!values_[index]) {
      const Operand stored = leaf(index);
      Array& all = values_[index].emplace(&evaluator, stored.shape());
      stored.read_dense(0, 1, !evaluator.witness(), all.data);
      evaluator.work += 4 * all.size();
    }
    return *values_[index];
  }

  const Graph& graph_;
  const Leaves& leaves_;
  std::vector<std::optional<Array>> values_;
  Indices uses_;
  int64_t index_ = 0;
};

const Format& format_of(const Step& step) {
  if (!step.format) throw std::invalid_argument(fmt::format("{} needs a dtype", step.op));
  return *step.format;
}

Array number(Evaluation& in) {
  const Array x(&in.evaluator, in.step().shape, in.step().number);
  return in.step().format ? constant(x, in.step().number) : x;
}

Array to_float32(Evaluation& in) {
  Array x = in.take(0);
  for (Tracked& element : x.data) element = in.evaluator.arithmetic(element);
  return x;
}

// A contract that works in float64 is one with no optional rounding.
Array optional_rounding(Evaluation& in, Array (*round)(const Format&, std::string_view, Array)) {
  const bool strict = in.evaluator.contract().working == kFloat64;
  return round(strict ? kFloat64 : format_of(in.step()), in.step().name, in.take(0));
}

Accumulator accumulator_of(const Step& product, Contract contract) {
  if (contract.integer_sums && !product.format) return {.is_integer = true};
  if (product.name == kFp8Product)
    return {.core = contract.fp8_core, .run = contract.fp8_promote_every};
  if (product.name == kWideProduct) {
    contract.tensor_core = contract.wide_core;
    contract.promote_every = 0;
  }
  return default_accumulator(contract);
}

Array product(Evaluation& in) {
  const Operand x = in.operand(0);
  const Operand w = in.operand(1);
  const auto batch = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  if (x.shape().size() < 2 || w.shape().size() < 2 || batch(x.shape()) != batch(w.shape()))
    throw std::invalid_argument("a product needs two stacks of as many matrices");
  Contract contract = in.evaluator.contract();
  const Accumulator accumulator = accumulator_of(in.step(), contract);
  if (!in.is_split()) return linear(in.evaluator, x, w, accumulator);
  contract.rounding_points.emplace_back(kPartialSums);
  Evaluator looser(contract, in.evaluator.witness());
  Array result = linear(looser, x, w, accumulator);
  result.evaluator = &in.evaluator;
  in.evaluator.work += looser.work;
  return result;
}

// A kernel may spell a chain of float32 steps in another way, and so round other values.
Array add(Evaluation& in) {
  bool is_in_chain = false;
  Formula formula;
  for (const size_t arg : {0, 1}) {
    const Step& term = in.origin(in.step(), arg);
    is_in_chain |= is_arithmetic(in.step()) && is_arithmetic(term) && term.op != "number";
    // logaddexp's log1p(exp(a - b)) may be spelt as the logarithm of a sum that holds exp(0).
    if (term.op == "log1p" && in.origin(term, 0).op == "exp" &&
        in.origin(in.origin(term, 0), 0).op == "add")
      formula.least_operand = 1;
    formula.distributes |=
        term.op == "mul" && (in.origin(term, 0).op == "add" || in.origin(term, 1).op == "add");
  }
  return is_in_chain ? add_in_any_form(in.take(0), in[1], formula) : in.take(0) + in[1];
}

Array integer(Evaluation& in) {
  const Step& step = in.step();
  return integer_op(step.name, {step.terms, step.offset}, in[0], in[1]);
}

// A primitive along the last axis needs something there.
const Array& lines(Evaluation& in) {
  if (in[0].dim(-1) == 0) throw std::invalid_argument(in.step().op + " of no elements");
  return in[0];
}

int64_t places(const Evaluation& in) { return in.step().shape.back(); }

struct Primitive {
  size_t arguments;
  std::function<Array(Evaluation&)> run;
  bool keeps_choices = false;
};

Primitive unary(Array (*f)(Array)) {
  return {1, [f](Evaluation& in) { return f(in.take(0)); }};
}
Primitive unary(Array (*f)(const Array&)) {
  return {1, [f](Evaluation& in) { return f(in[0]); }};
}
Primitive binary(Array (*f)(Array, const Array&)) {
  return {2, [f](Evaluation& in) { return f(in.take(0), in[1]); }};
}
Primitive binary(Array (*f)(const Array&, const Array&)) {
  return {2, [f](Evaluation& in) { return f(in[0], in[1]); }};
}
Primitive whole(double (*step)(double)) {
  return {1, [step](Evaluation& in) { return to_whole(in.take(0), step); }};
}

Primitive quantizer(Array (*f)(const Quantizer&, const Array&, bool, int64_t), bool as_bytes) {
  const auto run = [=](Evaluation& in) {
    const Indices& args = in.step().args;
    return f(quantizer_of(in.step(), in[1]), in[0], as_bytes, args[0] << 32 | args[1]);
  };
  return {2, run, true};
}

const std::map<std::string, Primitive>& primitives() {
  using In = Evaluation&;
  static const std::map<std::string, Primitive> all{
      {"number", {0, number}},

      {"to_float32", {1, to_float32}},
      {"could_round", {1, [](In in) { return could_round(in.step().name, in.take(0)); }}},
      {"may_round", {1, [](In in) { return optional_rounding(in, may_round_to); }}},
      {"may_round_unnormalised",
       {1, [](In in) { return optional_rounding(in, may_round_unnormalised); }}},
      {"must_round", {1, [](In in) { return must_round(format_of(in.step()), in[0]); }}},
      {"in_any_order", unary(in_any_order)},
      {"at_any_scale", unary(at_any_scale)},
      {"for_running_mean", unary(for_running_mean)},

      {"reshape", {1, [](In in) { return reshape(in.take(0), in.step().shape); }, true}},
      {"as_strided",
       {1,
        [](In in) {
          return as_strided(in[0], in.step().shape, in.step().strides, in.step().offset);
        }}},
      {"cat", binary(concat)},
      {"gather", binary(gather)},
      {"scatter", {3, [](In in) { return scatter(in.take(0), in[1], in[2]); }}},
      {"scatter_add", {3, [](In in) { return scatter_add(in.take(0), in[1], in[2]); }}},

      {"add", {2, add}},
      {"mul", binary(operator*)},
      {"div", binary(operator/)},
      {"square", unary(square)},
      {"neg", unary(negate)},
      {"abs", unary(abs)},
      {"reciprocal", unary(reciprocal)},
      {"sqrt", unary(sqrt)},
      {"rsqrt", unary(rsqrt)},
      {"pow", {1, [](In in) { return pow(in.take(0), in.step().number); }}},
      {"pow_of_number", {1, [](In in) { return pow(in.step().number, in.take(0)); }}},
      {"exp", unary(exp)},
      {"expm1", unary(expm1)},
      {"log", unary(log)},
      {"log1p", unary(log1p)},
      {"sin", unary(sin)},
      {"cos", unary(cos)},
      {"tanh", unary(tanh)},
      {"erf", unary(erf)},
      {"erfc", unary(erfc)},
      {"erfinv", unary(erfinv)},
      {"atan", unary(atan)},
      {"lgamma", unary(lgamma)},
      {"polygamma", {1, [](In in) { return polygamma(in.step().terms, in[0]); }}},
      {"i0e", unary(i0e)},
      {"i1e", unary(i1e)},
      {"sigmoid", unary(sigmoid)},
      {"silu", unary(silu)},
      {"gelu", unary(gelu)},
      {"gelu_tanh", unary(gelu_tanh)},

      {"linear", {2, product}},
      {"sum", unary(sum)},
      {"cumsum", unary(cumsum)},
      {"add_to_sum", {2, [](In in) { return add_to_sum(in.take(0), in[1], in.step().terms); }}},
      {"softmax", {1, [](In in) { return softmax(in_any_base(lines(in))); }}},
      {"log_softmax", {1, [](In in) { return log_softmax(in_any_base(lines(in))); }}},

      {"integer", {2, integer}},
      {"to_bits", {1, [](In in) { return to_bits(format_of(in.step()), in[0]); }}},
      {"from_bits", {1, [](In in) { return from_bits(format_of(in.step()), in.take(0)); }}},

      {"dequantize",
       {5, [](In in) { return dequantize_step(in.step(), {in[0], in[1], in[2], in[3], in[4]}); }}},
      {"code_bytes", quantizer(linked_codes, /*as_bytes=*/true)},
      {"scale_bytes", quantizer(linked_scales, /*as_bytes=*/true)},
      {"quantized_elements", quantizer(linked_codes, /*as_bytes=*/false)},
      {"quantized_scales", quantizer(linked_scales, /*as_bytes=*/false)},
      {"round_trip", {2, [](In in) { return round_trip(quantizer_of(in.step(), in[1]), in[0]); }}},

      {"may_differ", binary(may_differ)},
      {"unknown_if", binary(unknown_if)},
      {"lt", binary(less)},
      {"le", binary(less_equal)},
      {"eq", binary(equal)},
      {"isnan", unary(is_nan)},
      {"any", unary(any)},
      {"where", {3, [](In in) { return where(in[0], in[1], in[2]); }}},
      {"maximum", binary(maximum)},
      {"floor", whole(std::floor)},
      {"ceil", whole(std::ceil)},
      {"trunc", whole(std::trunc)},
      {"round", whole(std::nearbyint)},
      {"largest", {1, [](In in) { return largest(in[0], places(in)); }}},
      {"is_largest", unary(is_largest)},
      {"argtopk", {1, [](In in) { return positions_of_largest(in[0], places(in), false); }, true}},
      {"argsort", {1, [](In in) { return positions_of_largest(in[0], places(in), true); }, true}}};
  return all;
}

}  // namespace

int64_t mixed_axis(const Step& step) {
  static const std::set<std::string> by_line{"may_round_unnormalised",
                                             "for_running_mean",
                                             "cat",
                                             "sum",
                                             "cumsum",
                                             "softmax",
                                             "log_softmax",
                                             "any",
                                             "largest",
                                             "is_largest",
                                             "argtopk",
                                             "argsort"};
  if (step.op == "gather" || step.op == "scatter" || step.op == "scatter_add") return 2;
  return by_line.contains(step.op) ? 1 : 0;
}

Operand read_leaf(const Step& step, const Leaves& leaves) {
  Operand stored = leaves(step);
  if (stored.shape() != step.shape)
    throw std::invalid_argument(fmt::format("\"{}\" has another shape than was traced", step.name));
  return stored;
}

void Graph::validate() const {
  const auto are_before = [](const Indices& indices, size_t end) {
    return std::ranges::all_of(indices, [&](int64_t i) { return std::cmp_less(i, end) && i >= 0; });
  };
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const auto found = primitives().find(step.op);
    if (found == primitives().end() && !is_leaf(step))
      throw std::invalid_argument(fmt::format("step {} is the unknown \"{:.100}\"", i, step.op));
    if (step.args.size() != (is_leaf(step) ? 0 : found->second.arguments) ||
        !are_before(step.args, i) || step.shape.empty() || std::ranges::min(step.shape) < 0)
      throw std::invalid_argument(fmt::format("step {} is no valid \"{}\"", i, step.op));
  }
  if (!are_before(outputs, steps.size())) throw std::invalid_argument("an output is no step");
}

std::vector<Array> evaluate(const Graph& graph, const Leaves& leaves, Evaluator& evaluator,
                            const StepHook& hook, const Indices& split) {
  Evaluation evaluation(graph, leaves, evaluator);
  for (const int64_t output : split) {
    int64_t i = graph.outputs.at(output);
    while (graph.steps[i].op != "linear" && !graph.steps[i].args.empty())
      i = graph.steps[i].args[0];
    evaluation.split_products.push_back(i);
  }
  const bool compares = std::ranges::any_of(graph.steps, is_comparison);
  for (int64_t i = 0; i < std::ssize(graph.steps); ++i) {
    const Step& step = graph.steps[i];
    if (is_leaf(step)) continue;
    const Primitive& primitive = primitives().at(step.op);
    evaluation.start(i);
    Array result = primitive.run(evaluation);
    if (result.shape != step.shape)
      throw std::invalid_argument(fmt::format("step {} has another shape than was traced", i));
    if (!primitive.keeps_choices) {
      result.open_choices.clear();
      result.link.reset();
    }
    // Choices differ within a line only while the lines stay as they are.
    result.distinct &=
        primitive.keeps_choices &&
        (step.op != "reshape" || graph.steps[step.args[0]].shape.back() == step.shape.back());
    if (compares && is_arithmetic(step)) set_apart(result);
    if (hook) hook(step, result);
    evaluation.finish(std::move(result));
  }
  std::vector<Array> outputs;
  for (const int64_t output : graph.outputs) {
    outputs.push_back(evaluation.take_step(output));
    evaluation.release(output);
  }
  return outputs;
}

}  // namespace guardbit::reference
