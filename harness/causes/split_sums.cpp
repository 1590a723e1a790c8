#include <algorithm>

#include <set>

#include "harness/causes/hypotheses.h"

namespace guardbit::harness::causes {
namespace {

struct SplitSum {
  Format format;
  int64_t chunk;
  bool rounds_parts;
  bool rounds_total;

  double dot(std::span<const Tracked> a, std::span<const Tracked> b) const {
    double total = 0;
    for (size_t start = 0; start < a.size(); start += chunk) {
      double part = 0;
      for (size_t k = start; k < std::min<size_t>(start + chunk, a.size()); ++k)
        part += a[k].value * b[k].value;
      total += rounds_parts ? format.round_precision(part) : part;
      if (rounds_total) total = format.round_precision(total);
    }
    return total;
  }

  Array product(const Arrays& operands) const {
    const Array& x = operands[0];
    const Array& w = operands[1];
    Shape shape = x.shape;
    shape.back() = w.lines();
    Array out(x.evaluator, shape);
    x.evaluator->work += out.size() * x.dim(-1);
    for (int64_t i = 0; i < x.lines(); ++i) {
      for (int64_t j = 0; j < w.lines(); ++j)
        out.line(i)[j] = {dot(x.line(i), w.line(j)) +
                          (operands.size() > 2 ? operands[2].data[j].value : 0)};
    }
    return out;
  }

  std::string words() const {
    const std::string sums = "partial sums of " + counted(chunk, "term");
    const std::string name(format.name);
    return (rounds_total ? "the running sum is kept in " + name + ", and rounded after every " +
                               counted(chunk, "term")
                         : sums + " are rounded to " + name) +
           ", so at most " + std::to_string(format.precision) + " bits survive";
  }
};

Hypotheses linear_mistakes(const Analysis& analysis) {
  return split_sum_hypotheses(analysis,
                              [](const Operands& in) { return Arrays{in["x"], in["w"]}; });
}

const bool kRegistered = register_mistakes({"linear"}, {linear_mistakes});

}  // namespace

Hypotheses split_sum_hypotheses(const Analysis& analysis, const Formula& operands) {
  const Format& working = analysis.contract.working;
  if (working == reference::kFloat32) return {};
  const int64_t terms = analysis.op.axis_sizes(analysis.inputs).at("K");
  std::set<int64_t> chunks{1, 16, 32, 64, 128, 256};
  for (const int64_t parts : {2, 4, 8, 16, 32}) chunks.insert((terms + parts - 1) / parts);
  Hypotheses hypotheses;
  for (const int64_t chunk : chunks) {
    for (const auto& [parts, total] : {std::pair(false, true), {true, false}, {true, true}}) {
      // Rounding each product alone is one of the op's rounding points.
      if (chunk >= terms || (chunk == 1 && !total)) continue;
      const SplitSum sum{working, chunk, parts, total};
      const Formula formula = [=](const Operands& in) { return Arrays{sum.product(operands(in))}; };
      hypotheses.push_back(
          {{"narrow accumulator", sum.words()}, {.formula = formula, .witness = 2}});
    }
  }
  return hypotheses;
}

}  // namespace guardbit::harness::causes
