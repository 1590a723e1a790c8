#include "harness/cases/variations.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/cases/inputs.h"
#include "harness/cases/node.h"
#include "harness/cases/supports.h"
#include "harness/ops/argument_layout.h"
#include "harness/ops/traced/generate.h"
#include "harness/ops/traced/range_trial.h"
#include "harness/ops/traced/tracer.h"

namespace guardbit::harness {
namespace {

using reference::Step;

// The data is divided by 4 this many times at most, until the reference stays in range.
constexpr int kMostReductions = 6;
// A case of other sizes may hold this many elements in one step, or as many as the example does.
constexpr int64_t kAffordableElements = 1 << 21;

constexpr std::array<int64_t, 5> kOddSizes{33, 47, 130, 19, 21};
constexpr std::array<int64_t, 4> kEdgeSizes{2, 63, 129, 257};
constexpr int64_t kWholeTiles = 128;
constexpr int64_t kSmallSize = 19;

// One long axis, the size of the others beside it, and whether all of kPathFamilies are worth it.
struct LongAxis {
  int64_t size;
  int64_t others;
  bool hard;
};
constexpr std::array<LongAxis, 3> kLongAxes{
    {{1025, 16, false}, {4099, 8, true}, {65601, 2, false}}};

// A kernel often has a path of its own for one row, small sizes, whole tiles or a long axis. These
// show how such a path rounds, and what it does with an exponential.
const Names kPathFamilies{"normal",   "integers",     "ties",         "outliers",
                          "positive", "constant",     "all-tiny",     "masked",
                          "spikes",   "large-offset", "large-squares"};

int64_t largest_step(const Trace& trace) {
  int64_t largest = 0;
  for (const Step& step : trace.graph.steps)
    largest = std::max(largest, reference::element_count(step.shape));
  return largest;
}

Sizes sizes_of(const Case& example) {
  const Sizes& made_for = tracer_of(op_of(example)).signature.sizes;
  return made_for.empty() ? op_of(example).axis_sizes(*example.given) : made_for;
}

class Planner {
 public:
  Planner(const Case& example, bool nightly)
      : op_(op_of(example)),
        trace_(tracer_of(op_).trace(*example.given)),
        nightly_(nightly),
        base_(example),
        has_infinities_(RangeTrial(tracer_of(op_), *example.given).gives_infinity) {
    base_.name = "varied";
    base_.given = nullptr;
    base_.own_op = with_generator(op_, example.given);
    base_.sizes = sizes_of(example);
    base_.sizes["1"] = 1;
  }

  std::vector<Case> plan() const {
    std::vector<Case> cases;
    const auto add = [&](const Sizes& sizes, const Names& families) {
      for (const std::string& family : useful(families)) {
        Case& c = cases.emplace_back(base_);
        c.family = family;
        for (const auto& [axis, size] : sizes) c.sizes[axis] = size;
      }
    };
    const Names& all = base_.own_op->families;
    add({}, all);
    const Signature& signature = tracer_of(op_).signature;
    for (const TracedArgument& argument :
         std::span(signature.arguments).first(signature.own_arguments())) {
      if (argument.role == "fixed" || argument.range) continue;
      Case& c = cases.emplace_back(base_);
      c.family = kKeptNan;
      c.arguments[kNanIn] = argument.name;
      c.expect.only_nan = true;
    }
    Names layouts = special_layouts();
    layouts.insert(layouts.begin(), kLayouts.begin() + 1, kLayouts.end());
    for (const std::string& layout : layouts) {
      Case& c = cases.emplace_back(base_);
      c.layout = layout;
      if (layout == kDistantLayout) c.devices = {"cpu"};
    }

    const Names& axes = tracer_of(op_).signature.varying;
    if (axes.empty()) return cases;
    add(each_axis([&](size_t i) { return odd_size(i); }), all);
    add(each_axis([&](size_t i) { return whole_size(i); }), kPathFamilies);
    const Sizes small = each_axis([&](size_t i) { return std::min(odd_size(i), kSmallSize); });
    add(small, kPathFamilies);
    for (const std::string& axis : axes) {
      const auto with = [&](Sizes sizes, int64_t size) {
        sizes[axis] = size;
        return sizes;
      };
      for (const int64_t size : kEdgeSizes) add(with(small, size), {"normal"});
      add(with(each_axis([&](size_t i) { return whole_size(i); }), 1), kPathFamilies);
      for (const LongAxis& each : kLongAxes) {
        const Sizes sizes = with(
            each_axis([&](size_t i) { return std::min(whole_size(i), each.others); }), each.size);
        if (is_affordable(sizes, axis))
          add(sizes, each.hard ? kPathFamilies : Names{"normal", "positive", "constant"});
      }
    }
    return cases;
  }

  // Scales a case's data until the reference stays in range. If none does, that is a UsageError.
  void fit(Case& c, uint64_t seed) const {
    if (c.expect.only_nan) return require_nans_kept(make_inputs(c, seed));
    for (int reductions = 0;; ++reductions) {
      if (reductions > 0) c.arguments[kScaled] = reference::pow2(-2 * reductions);
      c.id = id_of(c);
      const std::optional<std::string> problem =
          RangeTrial(tracer_of(op_), make_inputs(c, seed)).problem(c.family, has_infinities_);
      if (!problem) return;
      if (reductions == kMostReductions) throw UsageError("on these values " + *problem);
    }
  }

 private:
  // A kernel is not asked to keep a NaN that PyTorch's own run of the reference loses.
  void require_nans_kept(const Inputs& inputs) const {
    const std::vector<reference::Indices> required =
        find_required_nans(op_, inputs, Json::object());
    const std::vector<HostTensor> eager = tracer_of(op_).code.run(inputs);
    for (size_t n = 0; n < required.size(); ++n) {
      if (std::ranges::any_of(required[n],
                              [&](int64_t i) { return !std::isnan(eager.at(n).at(i)); }))
        throw UsageError("the reference itself loses this NaN");
    }
  }

  template <typename Size>
  Sizes each_axis(Size size) const {
    Sizes sizes;
    const Names& axes = tracer_of(op_).signature.varying;
    for (size_t i = 0; i < axes.size(); ++i) sizes[axes[i]] = size(i);
    return sizes;
  }

  int64_t example_size(size_t i) const {
    return base_.sizes.at(tracer_of(op_).signature.varying[i]);
  }

  // With many axes, such as a batch and heads, those that are small in the example stay small.
  bool stays_small(size_t i) const {
    return tracer_of(op_).signature.varying.size() > 3 && example_size(i) < kSmallSize;
  }
  int64_t odd_size(size_t i) const { return stays_small(i) ? 3 : kOddSizes[i % kOddSizes.size()]; }
  int64_t whole_size(size_t i) const { return stays_small(i) ? 2 : kWholeTiles; }

  // An axis may enter a step twice, as a sequence's length does attention's scores, so the growth
  // is measured between two small sizes.
  bool is_affordable(const Sizes& sizes, const std::string& axis) const {
    const auto largest_at = [&](int64_t size) {
      Case c = base_;
      for (const auto& [name, value] : sizes) c.sizes[name] = value;
      c.sizes[axis] = size;
      return static_cast<double>(largest_step(*tracer_of(op_).trace(make_inputs(c, kDefaultSeed))));
    };
    try {
      const double growth = largest_at(2 * kWholeTiles) / largest_at(kWholeTiles);
      const double doublings = std::log2(static_cast<double>(sizes.at(axis)) / kWholeTiles);
      return largest_at(kWholeTiles) * std::pow(std::max(growth, 2.0), doublings) <=
             static_cast<double>(std::max(kAffordableElements, largest_step(*trace_)));
    } catch (const UsageError&) {
      return false;
    }
  }

  // Sound kernels differ in how far a NaN spreads through a maximum, a mask, a scan or a backward
  // pass.
  bool passes_nan_plainly() const {
    return tracer_of(op_).signature.differentiated.empty() &&
           !trace_->has_step(
               {"where", "maximum", "largest", "argtopk", "argsort", "lt", "le", "eq", "cumsum"}) &&
           !(trace_->has_step({"softmax"}) && trace_->has_step({"linear"}));
  }

  Names useful(Names families) const {
    const auto has_role = [&](const char* role) {
      return std::ranges::count(tracer_of(op_).signature.arguments, role, &TracedArgument::role) >
             0;
    };
    if (!has_role("logits")) std::erase(families, "masked");
    if (!has_role("weight")) std::erase(families, "large-weights");
    if (!nightly_ && !passes_nan_plainly()) std::erase(families, "nonfinite");
    std::erase(families, kKeptNan);
    if (!has_role("data") && !has_role("logits") && !has_role("weight"))
      families = has_role("parameter") ? Names{"normal", "integers"} : Names();
    return families;
  }

  const Op& op_;
  std::shared_ptr<const Trace> trace_;
  bool nightly_;
  Case base_;
  bool has_infinities_;
};

// A size that never varied would pass for one that was tested.
void require_varied(const Variation& variation, const std::vector<Case>& planned,
                    const Case& example) {
  const Op& op = op_of(example);
  const Sizes given = sizes_of(example);
  for (const std::string& axis : tracer_of(op).signature.varying) {
    // A size of 1 shows nothing, since it is broadcast to any other.
    const auto differs = [&](const Case& c) {
      return c.sizes.at(axis) != given.at(axis) && c.sizes.at(axis) > 1;
    };
    if (std::ranges::any_of(variation.cases, differs) || std::ranges::none_of(planned, differs))
      continue;
    throw UsageError(fmt::format(
        "the reference takes no other size for {}; name it in every argument that has it. {}", axis,
        variation.left_out.back().second));
  }
}

}  // namespace

Variation vary(const Case& example, const Json& supports, const std::string& tier, uint64_t seed) {
  const Planner planner(example, pick("tier", tier, kTiers) == "nightly");
  const std::vector<Case> planned =
      Supports(Node(supports, "supports"), op_of(example)).fit(planner.plan());
  Variation variation;
  for (Case c : planned) {
    const Case as_planned = c;
    try {
      planner.fit(c, seed);
      variation.cases.push_back(std::move(c));
    } catch (const UsageError& error) {
      variation.left_out.emplace_back(as_planned, error.what());
    }
  }
  require_varied(variation, planned, example);
  return variation;
}

}  // namespace guardbit::harness
