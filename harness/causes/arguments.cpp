// Kernels that are right for other arguments than they were given.
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/causes/families.h"

namespace guardbit::harness::causes {
namespace {

class Alterations {
 public:
  Alterations(const Analysis& analysis, const Argument& argument, Hypotheses& hypotheses)
      : analysis_(analysis), argument_(argument), name_(argument.name), hypotheses_(hypotheses) {}

  void of_scalar() {
    const auto set = [&](const Json& value) {
      if (analysis_.inputs.scalars.at(name_) == value) return;
      ignored("as if it were " + to_text(value),
              [name = name_, value](Inputs& inputs) { inputs.scalars[name] = value; });
    };
    if (argument_.kind == Kind::kInteger) set(0);
    if (argument_.kind == Kind::kNumber) {
      for (const double usual : {0.0, 1e-5, 1e-6, 1e-8, 1e-12, 0x1p-23}) set(usual);
    }
    for (const Parameter& parameter : analysis_.op.parameters) {
      if (parameter.name != name_) continue;
      if (argument_.kind == Kind::kInteger && parameter.default_value != 0)
        set(parameter.default_value);
      for (const std::string& choice : parameter.choices) set(choice);
    }
  }

  void of_tensor() {
    const HostTensor& tensor = analysis_.inputs.tensors.at(name_);
    if (argument_.optional && !argument_.axes.empty())
      ignored("as if it were None", [name = name_](Inputs& in) { in.tensors.erase(name); });
    if (argument_.kind == Kind::kMask) misread("inverted", each([](double x) { return 1 - x; }));
    if (argument_.kind == Kind::kBytes) misread("with its nibbles swapped", swap_nibbles());
    if (argument_.indexes) of_indices();
    if (argument_.kind <= Kind::kAnyFloat && &argument_ != analysis_.op.arguments.data() &&
        (tensor.shape.size() == 1 || (argument_.per_row && tensor.shape.size() == 2)))
      of_factors(tensor);
    const Shape& shape = tensor.shape;
    if (shape.size() > 1 && shape.back() > 1 && shape.back() == shape[shape.size() - 2] &&
        !argument_.per_row)
      misread("transposed", transpose());
    for (const Argument* other = analysis_.op.arguments.data(); other != &argument_; ++other) {
      const auto found = analysis_.inputs.tensors.find(other->name);
      if (found == analysis_.inputs.tensors.end() || found->second.shape != shape ||
          found->second.dtype != tensor.dtype || other->per_row != argument_.per_row)
        continue;
      hypotheses_.push_back(
          {{"argument misread", fmt::format("\"{}\" and \"{}\" are swapped", other->name, name_)},
           {[a = name_, b = other->name](Inputs& in) {
             std::swap(in.tensors[a], in.tensors[b]);
           }}});
    }
  }

 private:
  using Change = std::function<void(Inputs&)>;

  // A vector of weights, biases or temperatures.
  void of_factors(const HostTensor& tensor) {
    if (tensor.size() == 0) return;
    ignored("as if it were all 1", each([](double) { return 1; }));
    // A factor of 0 says nothing of where it arose: a sum of squares that overflows gives one too.
    if (name_ == "bias" && !argument_.optional)
      ignored("as if it were all 0", each([](double) { return 0; }));
    misread("as a scalar: its first element is used for all",
            each([first = tensor.at(0)](double) { return first; }));
    misread("as its reciprocal", each([](double x) { return 1 / x; }));
    hypotheses_.push_back({{"formula", fmt::format("\"{}\" is applied twice", name_)},
                           {each([](double x) { return x * x; })}});
  }

  void of_indices() {
    const double size = analysis_.op.axis_sizes(analysis_.inputs).at(*argument_.indexes);
    misread("with 0 in place of a negative value",
            each([](double id) { return std::max(id, 0.0); }));
    misread("with a negative value counted from the end",
            each([size](double id) { return id < 0 ? id + size : id; }));
    for (const double tile : {256, 512, 1024, 8192}) {
      if (tile >= size) break;
      misread(fmt::format("modulo {}", tile),
              each([tile](double id) { return std::fmod(id, tile); }));
    }
  }

  Change each(const std::function<double(double)>& change) const {
    return [name = name_, change](Inputs& in) { change_values(in.tensors.at(name), change); };
  }

  Change swap_nibbles() const {
    return [name = name_](Inputs& in) {
      for (std::byte& byte : in.tensors.at(name).bytes) byte = byte << 4 | byte >> 4;
    };
  }

  Change transpose() const {
    return [name = name_](Inputs& in) {
      const HostTensor old = in.tensors.at(name);
      const int64_t n = old.shape.back();
      in.tensors[name] = HostTensor::generate(old.dtype, old.shape, [&](int64_t i, int64_t k) {
        return old.at((i / n * n + k) * n + i % n);
      });
    };
  }

  void ignored(const std::string& how, Change change) {
    hypotheses_.push_back(
        {{"argument ignored", fmt::format("\"{}\" is ignored: the result is {}", name_, how)},
         {std::move(change)}});
  }

  void misread(const std::string& how, Change change) {
    hypotheses_.push_back(
        {{"argument misread", fmt::format("\"{}\" is read {}", name_, how)}, {std::move(change)}});
  }

  const Analysis& analysis_;
  const Argument& argument_;
  std::string name_;
  Hypotheses& hypotheses_;
};

}  // namespace

// A first element of 0 that stands for all gives zeros, which prove nothing. Another value does.
Explanation test_scalar_zero(Analysis& analysis) {
  if (!analysis.all_wrong([](const Output& o, int64_t i) { return o.got[i] == 0; }))
    return std::nullopt;
  for (const std::string& name : analysis.floating_arguments()) {
    const HostTensor& given = analysis.inputs.tensors.at(name);
    if (given.shape.size() != 1 || given.at(0) != 0) continue;
    Inputs inputs = analysis.inputs;
    inputs.tensors[name] = HostTensor::generate(
        given.dtype, given.shape, [&](int64_t, int64_t k) { return k == 0 ? 0.75 : given.at(k); });
    const Variant as_scalar{
        [&](Inputs& in) { change_values(in.tensors.at(name), [](double) { return 0.75; }); }};
    const std::optional<Tensors> got = analysis.call(inputs, analysis.evidence.c.layout);
    const std::optional<Arrays> right = got ? analysis.predict(inputs, {}) : std::nullopt;
    const std::optional<Arrays> prediction =
        got ? analysis.predict(inputs, as_scalar) : std::nullopt;
    if (!right || !prediction || !predicts(analysis.compare(*got, *right), *prediction)) continue;
    return Cause{
        "argument misread",
        fmt::format("\"{}\" is read as a scalar: its first element, 0, is used for all", name)};
  }
  return std::nullopt;
}

Hypotheses argument_hypotheses(Analysis& analysis) {
  Hypotheses hypotheses;
  for (const Argument& argument : analysis.op.arguments) {
    Alterations alterations(analysis, argument, hypotheses);
    if (analysis.inputs.tensors.contains(argument.name)) alterations.of_tensor();
    if (analysis.inputs.scalars.contains(argument.name)) alterations.of_scalar();
  }
  for (const auto& [name, usual] : analysis.op.meaningful_options.items()) {
    if (name == analysis.op.autocast_option) continue;
    const Json given = analysis.evidence.options.value(name, usual);
    std::vector<Json> others{usual};
    if (given.is_boolean()) others[0] = !given.get<bool>();
    if (given.is_number_integer()) others.emplace_back(0);
    for (const Json& other : others) {
      if (other == given) continue;
      Variant variant;
      variant.options.emplace(analysis.evidence.options)[name] = other;
      hypotheses.push_back({{"argument ignored",
                             fmt::format("the option {} is ignored: the result is as if it were {}",
                                         name, to_text(other))},
                            variant});
    }
  }
  return hypotheses;
}

}  // namespace guardbit::harness::causes
