// The scales and elements that a sound quantiser may give one block. Only quantize.cpp uses this.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "reference/blocks/quantize.h"
#include "reference/blocks/scale_rule.h"
#include "reference/evaluator.h"

namespace guardbit::reference::block_outcomes {

// A quotient may be a product with a reciprocal, or with two, or an approximate division.
inline constexpr double kQuotientError = 4 * kUnitRoundoff;
// A rule may take a float32 logarithm, which cannot tell a power of two from its neighbours.
inline constexpr double kLogarithmError = 0x1p-17;

using Reach = double (*)(const Tracked&);

inline bool is_power_of_two(double x) {
  return std::abs(x) == pow2(std::max(exponent_of(x), -1000));
}
inline bool has_few_bits(double x) {
  return Format::round_to_multiple(x, kFloat32.ulp(x) * 0x1p12) == x;
}
inline bool is_one_power(const Outcomes& x) { return x.low == x.high && is_power_of_two(x.low); }

inline void include(Outcomes& all, double x) {
  all.low = std::min(all.low, x);
  all.high = std::max(all.high, x);
}

inline Outcomes times(const Outcomes& a, const Outcomes& b) {
  Outcomes product{a.value * b.value};
  for (const double x : {a.low, a.high}) {
    for (const double y : {b.low, b.high}) include(product, x * y);
  }
  return product;
}

inline Outcomes inverse(const Outcomes& x) { return {1 / x.value, 1 / x.high, 1 / x.low}; }

// One scale, or a narrow range of them, that a sound kernel may choose.
struct Candidate {
  Outcomes stored;
  Outcomes divisor;  // With the tensor's scale.
};

// One block of x, and what the rule makes of it.
class Block {
 public:
  Block(const Quantizer& how, const BlockLayout& layout, const Array& x, int64_t number,
        Reach reach)
      : format_(layout.format), x_(x), terms_(layout.terms), reach_(reach) {
    const int64_t matrix = number / (layout.row_blocks * layout.term_blocks);
    const int64_t row = number / layout.term_blocks % layout.row_blocks * layout.block_rows;
    const int64_t k = number % layout.term_blocks * layout.block_terms;
    first_ = (matrix * layout.rows + row) * terms_ + k;
    height_ = std::min(layout.block_rows, layout.rows - row);
    width_ = std::min(layout.block_terms, terms_ - k);
    if (!how.tensor_scales.empty()) {
      whole = span_of(how.tensor_scales[matrix % how.tensor_scales.size()]);
      if (format_.tensor_scale == TensorScale::kDivides) whole = inverse(whole);
    }
    find_scale(how.working);
  }

  enum class State { kUsual, kZeros, kUnderflow, kNotFinite };
  State state = State::kUsual;
  Outcomes whole{1};  // What the tensor's scale multiplies by.
  Outcomes scale;
  std::vector<Candidate> candidates;  // The reference's own is the first.

  template <typename Visit>
  void for_each(Visit visit) const {
    for (int64_t i = 0; i < height_; ++i) {
      for (int64_t k = 0; k < width_; ++k) visit(first_ + i * terms_ + k);
    }
  }

  bool has_choice_of_scale() const { return state == State::kUnderflow || candidates.size() > 1; }

  // Keeps only this scale, if it is one that the elements can follow from.
  void choose_scale(double chosen) {
    const bool is_allowed = scale.low <= chosen && chosen <= scale.high;
    if (!has_choice_of_scale() || !is_allowed ||
        std::abs(chosen) * std::min(whole.low, 1.0) < kFloat32.min_normal())
      return;
    if (state == State::kUnderflow) candidates = {{{chosen}, times({chosen}, whole)}};
    state = State::kUsual;
    const auto is_other = [&](const Candidate& c) {
      return chosen < c.stored.low || chosen > c.stored.high;
    };
    if (!std::ranges::all_of(candidates, is_other)) std::erase_if(candidates, is_other);
  }

  Outcomes element(int64_t index, const Candidate& candidate) const {
    const Outcomes& divisor = candidate.divisor;
    const Outcomes quotient = times(span_of(x_.data[index]), inverse(divisor));
    const double own =
        kFloat32.round_precision(x_.data[index].value / kFloat32.round_precision(divisor.value));
    const bool is_exact = is_witness() || (is_one_power(divisor) && has_few_bits(own));
    const double error = is_exact ? 0 : kQuotientError * (std::abs(own) + format_.zero_point);
    const auto round = [&](double x) {
      return format_.element->round(x, format_.ties, format_.zero_point);
    };
    if (is_witness()) return {round(own)};
    return {round(own), round(quotient.low - error), round(quotient.high + error)};
  }

 private:
  bool is_witness() const { return x_.evaluator->witness().has_value(); }
  Outcomes span_of(const Tracked& x) const {
    return {x.value, x.value - reach_(x), x.value + reach_(x)};
  }

  void find_scale(const Format& working) {
    Outcomes a{format_.least_magnitude};
    Outcomes extreme;  // The first value of the largest magnitude, and the ends of all values.
    bool is_known = whole.low > 0 && std::isfinite(whole.high);
    bool is_finite = whole.value > 0 && std::isfinite(whole.value);
    for_each([&](int64_t index) {
      const Outcomes x = span_of(x_.data[index]);
      is_finite &= std::isfinite(x.value);
      is_known &= std::isfinite(x.high - x.low);
      a = {std::max(a.value, std::abs(x.value)), std::max({a.low, x.low, -x.high}),
           std::max({a.high, x.high, -x.low})};
      if (std::abs(x.value) > std::abs(extreme.value)) extreme.value = x.value;
      include(extreme, x.low);
      include(extreme, x.high);
    });
    if (!is_known) {
      state = State::kNotFinite;
      // Only the MX formats say what such a block becomes.
      const bool is_mx = format_.scale_element == find_element("e8m0") && !format_.is_inline;
      scale = is_mx && !is_finite ? Outcomes{NAN}
                                  : Outcomes{is_finite ? 0 : NAN, -kInfinity, kInfinity};
      return;
    }
    const Outcomes exact = exact_scales(a);
    const auto store = [&](double x) { return stored_scale(format_, working, x); };
    scale = {store(exact.value), store(exact.low), store(exact.high)};
    const Outcomes used = divides_by_exact_scale(format_) ? exact : scale;
    if (extreme.low == extreme.high &&
        format_.has_scales) {  // Any finite scale decodes to the same.
      state = State::kZeros;
      scale.high = kFloat32.max();
      scale.low = -scale.high;
    } else if (used.low * std::min(whole.low, 1.0) < kFloat32.min_normal()) {
      state = State::kUnderflow;
      scale.high = std::max(scale.high, stand_in_scale(working));
      scale.low = format_.rule == ScaleRule::kSigned ? -scale.high : 0;
    } else {
      list_candidates(used);
      if (format_.rule == ScaleRule::kSigned) add_signs(a, extreme);
    }
  }

  Outcomes exact_scales(const Outcomes& a) const {
    const Outcomes share = times(a, inverse(whole));
    const double own = exact_scale(format_, share.value);
    const bool is_by_power = format_.rule < ScaleRule::kMax;
    const bool is_exact =
        is_one_power(whole) && (is_by_power ? has_few_bits(share.value) : is_power_of_two(own));
    const double error = is_exact ? 0 : is_by_power ? kLogarithmError : kQuotientError;
    if (is_witness()) {
      // A constant's reciprocal is off in the same direction for every block.
      const double skew = is_by_power ? 0 : x_.evaluator->witness()->function_skew() * error;
      return {exact_scale(format_, share.value * (1 + skew))};
    }
    return {own, exact_scale(format_, share.low * (1 - error)),
            exact_scale(format_, share.high * (1 + error))};
  }

  // The largest that libraries put in place of a scale of 0. For E4M3 that is its epsilon.
  double stand_in_scale(const Format& working) const {
    const Element* const element = format_.scale_element;
    if (element == nullptr) return format_.scale_format.value_or(working).min_normal();
    const bool is_power = element->kind == Element::Kind::kExponent;
    return is_power ? kFloat32.min_normal() : element->step(1);
  }

  // A scale of one byte moves by large steps, and the elements then move the other way.
  void list_candidates(const Outcomes& used) {
    const bool is_coarse = format_.scale_element != nullptr || format_.rule < ScaleRule::kMax;
    if (!is_coarse || scale.low == scale.high) {
      candidates = {{scale, times(used, whole)}};
      return;
    }
    const auto add = [&](double x) { candidates.push_back({{x}, times({x}, whole)}); };
    add(scale.value);
    const bool doubles = format_.rule < ScaleRule::kMax;
    double x = scale.low;
    while (x <= scale.high && std::isfinite(x)) {
      add(x);
      x += doubles ? x : format_.scale_element->step(x);
    }
  }

  // The extreme value becomes the lowest element.
  void add_signs(const Outcomes& a, const Outcomes& extreme) {
    const Outcomes sign{extreme.value > 0 ? -1.0 : 1.0};
    const bool may_turn = a.low < a.high && std::min(extreme.high, -extreme.low) >= a.low;
    const Outcomes positive = scale;
    scale = times(positive, {sign.value, may_turn ? -1 : sign.value, may_turn ? 1 : sign.value});
    for (size_t n = 0, count = candidates.size(); n < count; ++n) {
      const Candidate old = candidates[n];
      candidates[n] = {times(old.stored, sign), times(old.divisor, sign)};
      const Outcomes other{-sign.value};
      if (may_turn) candidates.push_back({times(old.stored, other), times(old.divisor, other)});
    }
  }

  const BlockFormat& format_;
  const Array& x_;
  int64_t terms_;
  Reach reach_;
  int64_t first_ = 0;
  int64_t height_ = 0;
  int64_t width_ = 0;
};

}  // namespace guardbit::reference::block_outcomes
