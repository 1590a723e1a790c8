#include "harness/causes/hypotheses.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "harness/checks/elements.h"

namespace guardbit::harness::causes {
namespace {

// A match must be less likely by chance than 2^-kLeastBits, and no one value counts for more than
// kMostBitsEach, since 0 or an input's own value can come from any fault.
constexpr double kLeastBits = 20;
constexpr double kMostBitsEach = 7;
constexpr double kMostRms = 1.4;
// Small errors must follow the predicted ones with a slope of 1, known to within this.
constexpr double kSlopeError = 0.04;
constexpr int64_t kManyValues = 100;
// A rival is ruled out if its squared deviations sum to this much more.
constexpr double kLeastLead = 25;
// Takes none of the optional roundings, and is several times quicker than tracking them.
constexpr int kPlainWitness = 2;
constexpr double kFar = 1e12;

std::map<std::string, KnownMistakes>& registry() {
  static std::map<std::string, KnownMistakes> mistakes;
  return mistakes;
}

// The reference's results in the outputs' shapes: cropped, or extended with zeros.
bool conform(Arrays& prediction, const Outputs& outputs) {
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Shape& shape = outputs[n].right.shape;
    const Array& given = prediction.at(n);
    if (given.shape.size() != shape.size()) return false;
    if (given.shape == shape) continue;
    Array fitted(nullptr, shape);
    for (int64_t i = 0; i < fitted.size(); ++i) {
      int64_t source = 0;
      bool inside = true;
      for (int64_t axis = std::ssize(shape) - 1, rest = i, stride = 1; axis >= 0; --axis) {
        inside &= rest % shape[axis] < given.shape[axis];
        source += rest % shape[axis] * stride;
        rest /= shape[axis];
        stride *= given.shape[axis];
      }
      if (inside) fitted.data[i] = given.data[source];
    }
    prediction[n] = std::move(fitted);
  }
  return true;
}

// The squared distance of an output from a value, in the deviations of x.
double misfit(double got, double value, const Tracked& x, const Format& format) {
  if (!std::isfinite(got) || !std::isfinite(value)) return agrees(got, {value}, format) ? 0 : kFar;
  const double z = (got - value) / deviation(x, format);
  return z * z < kFar ? z * z : kFar;
}

// Whether a prediction comes any closer to the outputs than the reference does.
bool is_closer(const Outputs& outputs, const Arrays& prediction) {
  double gain = 0;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Output& o = outputs[n];
    const auto distance = [&](int64_t i, double value) {
      return std::log1p(misfit(o.got[i], value, o.right.data[i], o.format));
    };
    double all = 0;
    double wrong = 0;
    for (int64_t i = 0; i < o.size(); ++i)
      all += distance(i, o.right.data[i].value) - distance(i, prediction[n].data[i].value);
    for (const int64_t i : o.wrong) {
      const double right = o.right.data[i].value;
      const double predicted = prediction[n].data[i].value;
      wrong += distance(i, right) - distance(i, predicted);
      // Past the largest misfit, all distances look alike.
      const bool is_far = misfit(o.got[i], predicted, o.right.data[i], o.format) >= kFar;
      if (is_far && std::abs(o.got[i] - predicted) < std::abs(o.got[i] - right) / 16) wrong += 2;
    }
    gain += std::max({0.0, all - 0.02 * o.size(), wrong - 1.0 * std::ssize(o.wrong)});
  }
  return gain > 0;
}

// How a tracked prediction compares with some elements.
class Match {
 public:
  void add(const Output& output, int64_t i, const Tracked& predicted) {
    const double got = output.got[i];
    const double right = output.right.data[i].value;
    ++count_;
    if (!agrees(got, predicted, output.format)) ++strays_;
    if (!std::isfinite(got) || !std::isfinite(predicted.value) || !std::isfinite(right)) return;
    const double sigma = deviation(predicted, output.format);
    const double shift = (predicted.value - right) / sigma;
    const double residual = (got - predicted.value) / sigma;
    squares_ += residual * residual;
    if (!(std::abs(shift) > 0.05)) return;
    shifts_ += shift * shift;
    along_ += shift * residual;
    ++shifted_;
    // A value that is only known to be small says little, however far the right one is.
    const double sharpness = std::min(std::abs(shift) / kMaxZ, std::abs(got) / sigma);
    double& bits = bits_[got];
    bits = std::max(bits, std::clamp(std::log2(sharpness), 0.0, kMostBitsEach));
  }

  bool is_consistent() const {
    return strays_ <= count_ / 500 && squares_ <= kMostRms * kMostRms * (count_ + 8);
  }
  bool is_sharp() const {
    double total = 0;
    for (const auto& [value, bits] : bits_) total += bits;
    return total >= kLeastBits;
  }
  // Equal values tend to have equal errors, so they count for less.
  bool follows_slope() const {
    const double share = std::min(1.0, 4.0 * std::ssize(bits_) / (shifted_ + 1));
    const double error = 1 / std::sqrt(shifts_ * share);
    return error <= kSlopeError && std::abs(along_ / shifts_) <= std::max(3 * error, 0.01);
  }
  bool is_varied() const { return std::ssize(bits_) >= std::min(count_ / 2, 5 * kManyValues); }
  bool is_broad() const { return std::ssize(bits_) >= kManyValues; }

 private:
  int64_t count_ = 0;
  int64_t strays_ = 0;
  int64_t shifted_ = 0;
  double squares_ = 0;
  double shifts_ = 0;
  double along_ = 0;
  std::map<double, double> bits_;
};

// Whether roundings that were carried out gave the very errors that the kernel made. Unrelated
// errors of the same size come this close about one time in six.
bool reenacts(const Outputs& outputs, const Arrays& prediction) {
  constexpr int64_t kManyLines = 16;
  constexpr int64_t kFewestLines = 4;
  constexpr int64_t kFewestValues = 20;
  std::vector<double> matched;
  std::set<std::pair<size_t, int64_t>> lines;
  int64_t count = 0;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Output& o = outputs[n];
    for (int64_t i = 0; i < o.size(); ++i) {
      const double right = o.format.round(o.right.data[i].value);
      const double predicted = o.format.round(prediction[n].data[i].value);
      if (!std::isfinite(right) || (o.got[i] == right && predicted == right)) continue;
      ++count;
      if (!(std::abs(o.got[i] - predicted) <= std::abs(o.got[i] - right) / 4)) continue;
      matched.push_back(o.got[i] == 0 ? right : o.got[i]);
      lines.emplace(n, o.line_of(i));
    }
  }
  return std::ssize(lines) >= kFewestLines && count_distinct(matched) >= kFewestValues &&
         std::ssize(matched) >= count * (std::ssize(lines) >= kManyLines ? 0.75 : 0.9);
}

// Whether a prediction leaves errors no larger than a sound kernel's, or a tenth of those it found.
bool accounts_for(const Outputs& outputs, const Arrays& prediction) {
  double before = 0;
  double after = 0;
  double count = 0;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Output& o = outputs[n];
    for (int64_t i = 0; i < o.size(); ++i, ++count) {
      const Tracked& x = o.right.data[i];
      before += misfit(o.got[i], x.value, x, o.format);
      after += misfit(o.got[i], o.format.round(prediction[n].data[i].value), x, o.format);
    }
  }
  return after <= std::max(before / 10, std::min(before / 2, count));
}

// The sum by which rivals are ranked. An element that is right needs no explaining.
double total_misfit(const Outputs& outputs, const Arrays& prediction) {
  double total = 0;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Output& o = outputs[n];
    for (int64_t i = 0; i < o.size(); ++i) {
      const Tracked at{o.got[i], o.right.data[i].radius, o.right.data[i].variance};
      total += std::min(misfit(o.got[i], prediction[n].data[i].value, at, o.format), kMaxZ * kMaxZ);
    }
  }
  return total;
}

// Whether a variant would have spoiled elements that are right. The sample holds few of those.
bool is_contradicted(Analysis& analysis, const Variant& variant) {
  const Outputs& outputs = analysis.outputs;
  const auto is_mostly_wrong = [](const Output& o) {
    return 4 * std::ssize(o.wrong) > 3 * o.size();
  };
  if (variant.witness || analysis.is_diffuse() || std::ranges::all_of(outputs, is_mostly_wrong))
    return false;
  std::optional<Arrays> prediction = analysis.predict(analysis.inputs, variant);
  if (!prediction || !conform(*prediction, outputs)) return true;
  int64_t spoiled = 0;
  int64_t wrong = 0;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Output& o = outputs[n];
    wrong += std::ssize(o.wrong);
    for (int64_t i = 0; i < o.size(); ++i)
      spoiled += agrees(o.got[i], (*prediction)[n].data[i], o.format) ? 0 : 1;
  }
  return spoiled > wrong / 16;
}

std::optional<double> try_hypothesis(Analysis& analysis, const Variant& variant) {
  Variant quick = variant;
  quick.witness = variant.witness.value_or(kPlainWitness);
  std::optional<Arrays> prediction = analysis.predict(analysis.worst.inputs, quick);
  if (!prediction || !conform(*prediction, analysis.worst.outputs) ||
      !is_closer(analysis.worst.outputs, *prediction))
    return std::nullopt;

  const Outputs& outputs = analysis.sample.outputs;
  prediction = analysis.predict(analysis.sample.inputs, variant);
  if (!prediction || !conform(*prediction, outputs)) return std::nullopt;
  const bool fits = variant.witness
                        ? reenacts(outputs, *prediction) && accounts_for(outputs, *prediction)
                        : predicts(outputs, *prediction);
  return fits ? std::optional(total_misfit(outputs, *prediction)) : std::nullopt;
}

}  // namespace

bool predicts(const Outputs& outputs, const Arrays& prediction) {
  Match all;
  Match wrong;
  for (size_t n = 0; n < outputs.size(); ++n) {
    const Output& output = outputs[n];
    for (int64_t i = 0; i < output.size(); ++i) all.add(output, i, prediction[n].data[i]);
    for (const int64_t i : output.wrong) wrong.add(output, i, prediction[n].data[i]);
  }
  if (all.is_consistent() && (all.is_sharp() || (all.is_broad() && all.follows_slope())))
    return true;
  // The fault may lie on one path of the kernel, which not all elements take. A few values that
  // come again and again, as the winner of a peaked softmax does, are too easily hit.
  return wrong.is_consistent() && wrong.is_sharp() && wrong.is_varied();
}

Cause undecided(const Cause& one, const Cause& other) {
  return {"unknown", "two explanations fit these inputs equally well: (1) " + one.message +
                         "; (2) " + other.message};
}

Explanation identify(Analysis& analysis, const Hypotheses& hypotheses) {
  std::multimap<double, const Hypothesis*> fits;
  // Any rounding that is coarse enough gives zeros, which only an underflow can claim.
  const bool all_zeros =
      analysis.all_wrong([](const Output& o, int64_t i) { return o.got[i] == 0; });
  for (const Hypothesis& hypothesis : hypotheses) {
    if (all_zeros && hypothesis.variant.witness && hypothesis.cause.kind != "underflow") continue;
    const std::optional<double> total = try_hypothesis(analysis, hypothesis.variant);
    // A factor is claimed for the wrong elements alone.
    if (total && (hypothesis.is_fitted || !is_contradicted(analysis, hypothesis.variant)))
      fits.emplace(*total + (hypothesis.is_fitted ? kLeastLead / 2 : 0), &hypothesis);
  }
  if (fits.empty()) return std::nullopt;
  const auto [least, best] = *fits.begin();
  for (const auto& [total, rival] : fits) {
    if (total < least + kLeastLead && rival->cause.kind != best->cause.kind &&
        (best->is_fitted || !rival->is_fitted))
      return undecided(best->cause, rival->cause);
  }
  return best->cause;
}

bool register_mistakes(const Names& ops, KnownMistakes mistakes) {
  for (const std::string& op : ops) registry()[op] = mistakes;
  return true;
}

KnownMistakes mistakes_of(const Op& op) {
  const auto found = registry().find(op.name);
  return found == registry().end() ? KnownMistakes() : found->second;
}

}  // namespace guardbit::harness::causes
