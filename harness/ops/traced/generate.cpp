#include "harness/ops/traced/generate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/ops/families.h"
#include "harness/ops/traced/tracer.h"

namespace guardbit::harness {
namespace {

using reference::pow2;

// A family of the catalogue's: that of an op's argument "x".
struct Borrowed {
  std::string op;
  std::string family;
};

const std::map<std::string, Borrowed> kBorrowed{
    {"peaked", {"softmax", "peaked"}},          {"negative", {"softmax", "negative"}},
    {"sorted", {"softmax", "sorted"}},          {"masked", {"softmax", "masked"}},
    {"spikes", {"softmax", "outliers"}},        {"shifted", {"softmax", "offset"}},
    {"small", {"rms_norm", "small"}},           {"large-offset", {"rms_norm", "offset"}},
    {"large-squares", {"rms_norm", "outliers"}}};

// In these the sizes are the point, and so are not the example's.
const Names kAbsolute{"integers", "ties", "outliers"};
const Names kRelative{"normal", "positive", "constant", "zeros", "nonfinite"};

bool among(const Names& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

// What an example's finite values are like.
struct Likeness {
  double mean = 0;
  double deviation = 1;
  double size = 1;  // The power of two nearest to their RMS.
  bool positive = false;

  explicit Likeness(const HostTensor& example) {
    std::vector<double> values = example.values();
    std::erase_if(values, [](double x) { return !std::isfinite(x); });
    double sum = 0;
    double squares = 0;
    for (const double x : values) {
      sum += x;
      squares += x * x;
    }
    positive = std::ranges::all_of(values, [](double x) { return x >= 0; });
    if (squares == 0) return;
    const double rms = std::sqrt(squares / std::ssize(values));
    mean = sum / std::ssize(values);
    // A weight of all ones would hide a kernel that ignores it.
    deviation = std::max(std::sqrt(std::max(rms * rms - mean * mean, 0.0)), rms / 4);
    size = pow2(reference::exponent_of(rms * std::sqrt(2.0)));
  }
};

// The tensor in another shape of as many axes: cut, or repeated from its start.
HostTensor repeated(const HostTensor& tensor, const Shape& shape) {
  if (tensor.shape == shape) return tensor;
  if (tensor.shape.size() != shape.size() || tensor.size() == 0)
    throw UsageError("a tensor that stays as given cannot take the shape " + to_string(shape));
  HostTensor result{tensor.dtype, shape, {}};
  for (int64_t i = 0; i < result.size(); ++i) {
    int64_t source = 0;
    int64_t stride = 1;
    for (int64_t axis = std::ssize(shape) - 1, rest = i; axis >= 0; rest /= shape[axis--]) {
      source += rest % shape[axis] % tensor.shape[axis] * stride;
      stride *= tensor.shape[axis];
    }
    const std::span<const std::byte> bytes = tensor.element_bytes(source);
    result.bytes.insert(result.bytes.end(), bytes.begin(), bytes.end());
  }
  return result;
}

// With each repeated position replaced by the lowest that is still free.
HostTensor without_repeats(const HostTensor& positions) {
  std::vector<double> values = positions.values();
  const std::set<double> taken(values.begin(), values.end());
  std::set<double> seen;
  double next = 0;
  for (double& x : values) {
    if (x < 0 || seen.insert(x).second) continue;
    while (taken.contains(next)) ++next;
    x = next++;
  }
  HostTensor result = HostTensor::generate(positions.dtype, {positions.size()},
                                           [&](int64_t, int64_t k) { return values[k]; });
  result.shape = positions.shape;
  return result;
}

// x, reflected at the ends of a range until it is inside. Clamping would leave few distinct values.
double folded(double x, double low, double high) {
  if (low <= x && x <= high) return x;
  if (low == high || !std::isfinite(x)) return low;
  const double beyond = std::fmod(x < low ? low - x : x - high, high - low);
  return x < low ? low + beyond : high - beyond;
}

// The values of one argument, as lines along the axis that is summed over.
class Lines {
 public:
  Lines(const Recipe& recipe, const TracedArgument& argument, const HostTensor& example,
        int64_t count, int64_t width)
      : recipe_(recipe), argument_(argument), like_(example), count_(count), width_(width) {
    recipe_.random = recipe.random.fork(argument.name);
    // Such an example, as torch.rand gives, says only how large the values are.
    if (any_sign() && like_.positive) {
      like_.deviation = like_.size;
      like_.mean = 0;
    }
    if (recipe.family == kKeptNan) recipe_.family = "normal";
    if (example.dtype == DType::kFloat16 || example.dtype == DType::kBFloat16 ||
        example.dtype == DType::kFloat32)
      recipe_.dtype = example.dtype;
  }

  Values values() const {
    const bool is_data = argument_.role == "data" || argument_.role == "logits";
    const Values base = is_data ? data() : argument_.role == "weight" ? weight() : parameter();
    const double factor = is_data ? recipe_.parameters.at(kScaled).get<double>() *
                                        pow2(recipe_.draw ? recipe_.draw->exponent : 0)
                                  : 1;
    return [base, factor, positive = like_.positive && !any_sign()](int64_t i, int64_t k) {
      return factor * (positive ? std::abs(base(i, k)) : base(i, k));
    };
  }

 private:
  bool any_sign() const {
    return argument_.any_sign || (recipe_.draw && recipe_.draw->any_sign && !argument_.weight);
  }

  static Values times(double factor, const Values& base) {
    return [=](int64_t i, int64_t k) { return factor * base(i, k); };
  }

  Values like_the_example() const {
    return [bell = normal(recipe_, "x", like_.deviation), mean = like_.mean](int64_t i, int64_t k) {
      return mean + bell(i, k);
    };
  }

  Values data() const {
    const std::string& family = recipe_.family;
    if (family == "normal" || (family == "masked" && argument_.role != "logits"))
      return like_the_example();
    if (family == "all-tiny" || family == "large-weights") return normal(recipe_, "x", 0x1p-14);
    if (!kBorrowed.contains(family))
      return times(among(kRelative, family) ? like_.size : 1, activations(recipe_, "x", width_));
    const Borrowed& from = kBorrowed.at(family);
    Inputs made = find_op(from.op).generate({recipe_.dtype,
                                             from.family,
                                             {{"M", count_}, {"N", width_}},
                                             {{"eps", 1e-5}},
                                             recipe_.random});
    return [x = std::make_shared<HostTensor>(std::move(made.tensors.at("x"))), width = width_](
               int64_t i, int64_t k) { return x->at(i * width + k); };
  }

  Values weight() const {
    const std::string& family = recipe_.family;
    if (family == "large-weights")
      return
          [bell = normal(recipe_, "w", 4000)](int64_t i, int64_t k) { return 20000 + bell(i, k); };
    if (family == "normal" || kBorrowed.contains(family)) return like_the_example();
    // The family's weights have the size 1/√width.
    const double factor = like_.size * pow2(reference::exponent_of(std::sqrt(2.0 * width_)));
    return times(among(kAbsolute, family) ? 1 : factor, weights(recipe_, "w", width_));
  }

  Values parameter() const {
    const reference::Random random = recipe_.random;
    if (recipe_.family == "integers" || recipe_.family == "ties") {
      return [random, size = like_.size](int64_t i, int64_t k) {
        return size * std::array{-2.0, -1.0, 1.0, 2.0}[random.integer(position(i, k), 0, 3)];
      };
    }
    if (!like_.positive || like_.mean == 0) return like_the_example();
    // A scale or a temperature stays well away from 0.
    return [bell = normal(recipe_, "x", 0.25), mean = like_.mean](int64_t i, int64_t k) {
      return mean * (1 + bell(i, k));
    };
  }

  Recipe recipe_;
  const TracedArgument& argument_;
  Likeness like_;
  int64_t count_;
  int64_t width_;
};

HostTensor varied(const Recipe& recipe, const TracedArgument& argument, const HostTensor& example,
                  const Shape& shape) {
  const Shape held = shape.empty() ? Shape{1} : shape;
  const size_t axis =
      std::clamp<int64_t>(std::ssize(held) + argument.summed_axis, 0, std::ssize(held) - 1);
  const int64_t width = held[axis];
  const int64_t inner = reference::element_count(std::span(held).subspan(axis + 1));
  const int64_t size = reference::element_count(held);
  if (size == 0) return {example.dtype, shape, {}};
  const Values lines = Lines(recipe, argument, example, size / width, width).values();

  const reference::Format& format = format_of(example.dtype);
  const auto [low, high] = argument.range.value_or(std::array{-format.max(), format.max()});
  const bool has_nan = recipe.family == kKeptNan && recipe.parameters.at(kNanIn) == argument.name;
  HostTensor tensor =
      HostTensor::generate(example.dtype, held, [&](int64_t i, int64_t k) -> double {
        const int64_t n = i * held.back() + k;
        // In the middle, and last, where a kernel may have a path for the tail.
        if (has_nan && (n == size / 2 || n == size - 1)) return NAN;
        const double x = lines(n / inner / width * inner + n % inner, n / inner % width);
        return std::isfinite(x) || argument.range ? folded(x, low, high) : x;
      });
  tensor.shape = shape;
  return tensor;
}

// Calls make(name, shape) for each result's gradient.
void shape_gradients(const Tracer& tracer, Inputs& inputs,
                     const std::function<HostTensor(const std::string&, const Shape&)>& make) {
  const std::vector<TracedOutput>& outputs = tracer.signature.outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<std::string>& name = outputs[i].gradient;
    if (!name) continue;
    const std::shared_ptr<const Trace> trace = tracer.trace(inputs);
    const reference::Graph& graph = trace->graph;
    inputs.tensors[*name] =
        make(*name, outputs[i].scalar ? Shape() : graph.steps[graph.outputs[i]].shape);
  }
}

Inputs generate(const Op& op, const Inputs& given, const Recipe& recipe) {
  const Signature& signature = tracer_of(op).signature;
  const bool is_made = recipe.draw || !signature.sizes.empty();
  const Inputs made =
      is_made ? tracer_of(op).code.make_example(op, recipe.sizes, recipe.draw) : Inputs();
  const Inputs& examples = is_made ? made : given;
  const auto make = [&](const std::string& name, const Shape& shape) {
    const TracedArgument& argument = signature.argument(name);
    // A drawn example may be too small to say what the values are like.
    const bool is_kept = !recipe.draw || argument.role == "fixed";
    const HostTensor& example =
        (is_kept && examples.tensors.contains(name) ? examples : given).tensors.at(name);
    if (argument.distinct && !is_made) return without_repeats(repeated(example, shape));
    return argument.role == "fixed" ? repeated(example, shape)
                                    : varied(recipe, argument, example, shape);
  };
  Inputs inputs{{}, examples.scalars, made.strides};
  for (const TracedArgument& argument :
       std::span(signature.arguments).first(signature.own_arguments())) {
    if (!examples.tensors.contains(argument.name)) continue;
    Shape shape = examples.tensors.at(argument.name).shape;
    for (size_t i = 0; !is_made && i < argument.axes.size(); ++i)
      shape[i] = argument.axes[i] == "1" ? 1 : recipe[argument.axes[i]];
    if (argument.weight && examples.strides.contains(argument.name))
      inputs.strides[argument.name] = examples.strides.at(argument.name);
    // An expanded tensor could not hold other values.
    std::erase_if(inputs.strides, [&](const auto& entry) {
      return entry.first == argument.name && argument.role != "fixed" &&
             std::ranges::count(entry.second.strides, 0) > 0;
    });
    inputs.tensors[argument.name] = make(argument.name, shape);
  }
  if (recipe.draw) inputs.scalars.update(recipe.draw->scalars);
  shape_gradients(tracer_of(op), inputs, make);
  return inputs;
}

}  // namespace

std::shared_ptr<const Op> with_generator(const Op& op, std::shared_ptr<const Inputs> examples) {
  auto generating = std::make_shared<Op>(op);
  generating->families = product_families();
  for (const auto& [name, from] : kBorrowed) generating->families.push_back(name);
  generating->families.insert(generating->families.end(), {"all-tiny", "large-weights", kKeptNan});
  generating->parameters = {{kScaled, 1.0}, {kNanIn, ""}};
  generating->generate = [op, examples = std::move(examples)](const Recipe& recipe) {
    return generate(op, *examples, recipe);
  };
  return generating;
}

Inputs Tracer::refit(Inputs inputs) const {
  try {
    shape_gradients(*this, inputs, [&](const std::string& name, const Shape& shape) {
      return repeated(inputs.tensors.at(name), shape);
    });
  } catch (const UsageError&) {
    return inputs;  // The reference refuses these sizes, and will say so again.
  }
  return inputs;
}

}  // namespace guardbit::harness
