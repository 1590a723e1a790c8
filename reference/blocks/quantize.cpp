#include "reference/blocks/quantize.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "reference/blocks/scale_rule.h"
#include "reference/evaluator.h"
#include "reference/execution/parallel.h"

namespace guardbit::reference {
namespace {

// A quotient may be a product with a reciprocal, or with two, or an approximate division.
constexpr double kQuotientError = 4 * kUnitRoundoff;
// A rule may take a float32 logarithm, which cannot tell a power of two from its neighbours.
constexpr double kLogarithmError = 0x1p-17;

using Reach = double (*)(const Tracked&);
double worst_case(const Tracked& x) { return x.radius; }
double plausible(const Tracked& x) { return std::min(x.radius, 8 * std::sqrt(x.variance)); }

bool is_power_of_two(double x) { return std::abs(x) == pow2(std::max(exponent_of(x), -1000)); }
bool has_few_bits(double x) { return Format::round_to_multiple(x, kFloat32.ulp(x) * 0x1p12) == x; }
bool is_one_power(const Outcomes& x) { return x.low == x.high && is_power_of_two(x.low); }

void include(Outcomes& all, double x) {
  all.low = std::min(all.low, x);
  all.high = std::max(all.high, x);
}

Outcomes times(const Outcomes& a, const Outcomes& b) {
  Outcomes product{a.value * b.value};
  for (const double x : {a.low, a.high}) {
    for (const double y : {b.low, b.high}) include(product, x * y);
  }
  return product;
}

Outcomes inverse(const Outcomes& x) { return {1 / x.value, 1 / x.high, 1 / x.low}; }

BlockLayout layout_for(const BlockFormat& format, const Array& x) {
  if (format.rule == ScaleRule::kNone || format.has_zeros ||
      format.element->kind == Element::Kind::kExponent)
    throw std::invalid_argument("this format has no rule to quantise by, and can only be decoded");
  if (x.shape.size() < 2) throw std::invalid_argument("x needs two axes, or more");
  return {format, x.dim(-2), x.dim(-1)};
}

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
    bool is_finite = true;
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
    if (a.high == 0 && format_.has_scales) {  // Any finite scale decodes to the same.
      state = State::kZeros;
      scale.high = kFloat32.max();
      scale.low = -scale.high;
    } else if (used.low * std::min(whole.low, 1.0) < kFloat32.min_normal()) {
      state = State::kUnderflow;
      scale.high = std::max(scale.high, least_normal_scale(working));
      scale.low = format_.rule == ScaleRule::kSigned ? -scale.high : 0;
    } else {
      list_candidates(used);
      if (format_.rule == ScaleRule::kSigned) add_signs(a, extreme);
    }
  }

  Outcomes exact_scales(const Outcomes& a) const {
    const Outcomes share = times(a, inverse(whole));
    const double own = exact_scale(format_, share.value);
    if (is_witness()) return {own};
    const bool is_by_power = format_.rule < ScaleRule::kMax;
    const bool is_exact =
        is_one_power(whole) && (is_by_power ? has_few_bits(share.value) : is_power_of_two(own));
    const double error = is_exact ? 0 : is_by_power ? kLogarithmError : kQuotientError;
    return {own, exact_scale(format_, share.low * (1 - error)),
            exact_scale(format_, share.high * (1 + error))};
  }

  // Kernels put the smallest normal number, or some other small one, in place of a scale of 0.
  double least_normal_scale(const Format& working) const {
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
    for (double x = scale.low; x <= scale.high; x += doubles ? x : format_.scale_element->step(x))
      add(x);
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

// The element at a position of a block, and its decoded value.
std::pair<Outcomes, Outcomes> outcomes_at(const Block& block, const BlockFormat& format,
                                          int64_t index, double x) {
  if (block.state == Block::State::kZeros) return {{x}, {}};  // A zero may keep its sign.
  if (block.state == Block::State::kNotFinite) {
    const Outcomes anything{
        format.has_scales ? 0 : format.element->round(x, format.ties, format.zero_point),
        -kInfinity, kInfinity};
    return {anything, format.has_scales ? block.scale : anything};
  }
  const Outcomes any{0, format.lowest(), format.highest()};
  if (block.state == Block::State::kUnderflow)
    return {any, times(times(any, block.scale), block.whole)};
  std::pair<Outcomes, Outcomes> all;
  for (const Candidate& candidate : block.candidates) {
    const Outcomes element = block.element(index, candidate);
    const Outcomes decoded = times(times(element, candidate.stored), block.whole);
    if (&candidate == block.candidates.data()) all = {element, decoded};
    for (const double end : {element.low, element.high}) include(all.first, end);
    for (const double end : {decoded.low, decoded.high}) include(all.second, end);
  }
  return all;
}

int64_t block_count_of(const BlockLayout& layout, const Array& x) {
  return x.size() == 0
             ? 0
             : x.size() / (layout.rows * layout.terms) * layout.row_blocks * layout.term_blocks;
}

// Calls visit(number, block) for each block, on several threads.
template <typename Visit>
void for_each_block(const Quantizer& how, const BlockLayout& layout, const Array& x, Reach reach,
                    Visit visit) {
  const int64_t count = block_count_of(layout, x);
  const int64_t step = divide_up(1 << 14, layout.block_rows * layout.block_terms);
  x.evaluator->work += 60 * x.size();
  parallel_for(divide_up(count, step), 60 * x.size(), [&](int64_t part) {
    for (int64_t n = part * step; n < std::min(count, (part + 1) * step); ++n)
      visit(n, Block(how, layout, x, n, reach));
  });
}

Quantized quantize_within(const Quantizer& how, const Array& x, Reach reach, bool decodes) {
  BlockFormat format = how.format;
  if (!format.has_scales) {  // Then a NaN leaves only itself open.
    format.block_rows = format.block_terms = 1;
    if (format.packing == Packing::kHalves) format.packing = Packing::kLowFirst;
  }
  const BlockLayout blocks = layout_for(format, x);
  Quantized result{layout_for(how.format, x), {x.shape.begin(), x.shape.end() - 2}, {}, {}, {}};
  if (how.tensor_scales.size() > 1 && std::ssize(how.tensor_scales) != element_count(result.stack))
    throw std::invalid_argument("there must be one tensor scale, or one for each matrix");
  const int64_t in_matrix = blocks.row_blocks * blocks.term_blocks;
  const int64_t stored = format.is_inline ? in_matrix : element_count(blocks.scale_shape);
  result.scales.resize(element_count(result.stack) * stored);
  (decodes ? result.decoded : result.elements).resize(x.size());
  for_each_block(how, blocks, x, reach, [&](int64_t n, const Block& block) {
    const int64_t i = n % in_matrix / blocks.term_blocks;
    const int64_t place =
        format.is_inline ? n % in_matrix : blocks.scales(i, n % blocks.term_blocks);
    result.scales[n / in_matrix * stored + place] = block.scale;
    block.for_each([&](int64_t index) {
      const auto [element, decoded] = outcomes_at(block, format, index, x.data[index].value);
      (decodes ? result.decoded : result.elements)[index] = decodes ? decoded : element;
    });
  });
  return result;
}

// The radius spans all outcomes, and the variance those that plausible errors of x lead to.
Array numbers(const Quantizer& how, const Array& x, std::vector<Outcomes> Quantized::* part) {
  const bool decodes = part == &Quantized::decoded;
  const Quantized worst = quantize_within(how, x, worst_case, decodes);
  const auto is_far = [](const Tracked& y) { return plausible(y) < y.radius; };
  const std::optional<Quantized> likely =
      std::ranges::any_of(x.data, is_far)
          ? std::optional(quantize_within(how, x, plausible, decodes))
          : std::nullopt;
  Shape shape = x.shape;
  if (part == &Quantized::scales) {
    shape = worst.stack;
    shape.insert(shape.end(), worst.layout.scale_shape.begin(), worst.layout.scale_shape.end());
  }
  Array out(x.evaluator, shape);
  const auto distance = [](const Outcomes& y) {
    return std::max(y.high - y.value, y.value - y.low);
  };
  for (int64_t i = 0; i < out.size(); ++i) {
    const Outcomes& all = (worst.*part)[i];
    const double usual = distance(likely ? ((*likely).*part)[i] : all);
    const bool is_open = all.high >= kFloat32.max();
    Tracked& y = out.data[i] = {all.value};
    if (x.evaluator->witness() || std::isnan(all.high)) continue;
    y.radius = std::isinf(all.high) ? kInfinity : distance(all);
    y.variance = is_open ? kInfinity : usual * usual;
    x.evaluator->met_undefined |= std::isinf(y.radius);
  }
  return out;
}

}  // namespace

Quantized quantize(const Quantizer& how, const Array& x) {
  return quantize_within(how, x, worst_case, /*decodes=*/false);
}

Array quantized_elements(const Quantizer& how, const Array& x) {
  Array elements = numbers(how, x, &Quantized::elements);
  for (Tracked& element : elements.data) element.value += how.format.zero_point;
  return how.format.transposed ? transpose(elements, -2, -1) : std::move(elements);
}

Array quantized_scales(const Quantizer& how, const Array& x) {
  if (!how.format.stores_scales())
    throw std::invalid_argument("this format has no tensor of scales");
  return numbers(how, x, &Quantized::scales);
}

Array round_trip(const Quantizer& how, const Array& x) {
  Array decoded = numbers(how, x, &Quantized::decoded);
  for (Tracked& y : decoded.data) y = x.evaluator->arithmetic(y);
  return decoded;
}

Array may_quantize(const Quantizer& how, std::string_view name, Array x) {
  const BlockFormat& format = how.format;
  const BlockLayout layout = layout_for(format, x);
  const std::optional<Witness>& witness = x.evaluator->witness();
  x.evaluator->record(name, x);
  if (witness && !witness->takes(name)) return x;
  Array out = x;
  for_each_block(how, layout, x, worst_case, [&](int64_t, const Block& block) {
    block.for_each([&](int64_t index) {
      Tracked& y = out.data[index];
      if (y.value == 0 || !std::isfinite(y.value)) return;
      if (block.state != Block::State::kUsual) {
        const double lost = block.state == Block::State::kUnderflow ? std::abs(y.value) : kInfinity;
        if (!witness) y = {y.value, y.radius + lost, y.variance + lost * lost};
        return;
      }
      const double divisor = block.candidates[0].divisor.value;
      const double scale = block.scale.value * block.whole.value;
      const double kept = std::clamp(y.value / divisor, format.lowest(), format.highest());
      if (witness) {
        y.value = witness->round(kept, format.element->step(kept)) * scale;
        return;
      }
      // Another scale puts the value elsewhere in its binade, so a step is a share of it.
      const Element& element = *format.element;
      const double share = element.is_integer() ? 0 : std::abs(kept) * element.step(1);
      const double largest = std::max(-block.scale.low, block.scale.high) * block.whole.high;
      const double step = std::max(share, element.step(0)) * std::max(largest, std::abs(divisor));
      const double lost = std::abs(kept * scale - y.value);
      y.radius += step * (0.5 + 0x1p-7) + lost;
      y.variance += step * step / (share > element.step(0) ? 16 : 12) + lost * lost;
    });
  });
  x.evaluator->met_undefined |=
      std::ranges::any_of(out.data, [](const Tracked& y) { return std::isinf(y.radius); });
  return out;
}

}  // namespace guardbit::reference
