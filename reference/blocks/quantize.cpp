#include "reference/blocks/quantize.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <stdexcept>

#include "reference/blocks/block_outcomes.h"
#include "reference/execution/parallel.h"

namespace guardbit::reference {
namespace {

using namespace block_outcomes;

double worst_case(const Tracked& x) { return x.radius; }
double plausible(const Tracked& x) { return std::min(x.radius, 8 * std::sqrt(x.variance)); }

BlockLayout layout_for(const BlockFormat& format, const Array& x) {
  if (format.rule == ScaleRule::kNone || format.has_zeros ||
      format.element->kind == Element::Kind::kExponent)
    throw std::invalid_argument("this format has no rule to quantise by, and can only be decoded");
  if (x.shape.size() < 2) throw std::invalid_argument("x needs two axes, or more");
  return {format, x.dim(-2), x.dim(-1)};
}

// The element at a position of a block, and its decoded value.
std::pair<Outcomes, Outcomes> outcomes_at(const Block& block, const BlockFormat& format,
                                          int64_t index, const Tracked& tracked) {
  const double x = tracked.value;
  if (block.state == Block::State::kZeros) return {{x}, {}};  // A zero may keep its sign.
  if (block.state == Block::State::kNotFinite) {
    const Outcomes anything{
        format.has_scales ? 0 : format.element->round(x, format.ties, format.zero_point),
        -kInfinity, kInfinity};
    return {anything, format.has_scales ? block.scale : anything};
  }
  const Outcomes any{0, format.lowest(), format.highest()};
  if (block.state == Block::State::kUnderflow) {
    // Under a scale that is not subnormal, the nearest element at most doubles a value.
    const double most =
        std::max(2 * (std::abs(x) + tracked.radius),
                 (any.high - any.low) * kFloat32.min_normal() * std::max(block.whole.high, 1.0));
    return {any, {0, -most, most}};
  }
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
  std::atomic_bool has_choice = false;
  for_each_block(how, blocks, x, reach, [&](int64_t n, Block block) {
    const int64_t i = n % in_matrix / blocks.term_blocks;
    const int64_t place =
        format.is_inline ? n % in_matrix : blocks.scales(i, n % blocks.term_blocks);
    result.scales[n / in_matrix * stored + place] = block.scale;
    if (block.has_choice_of_scale()) has_choice = true;
    if (!how.chosen_scales.empty())
      block.choose_scale(how.chosen_scales.at(n / in_matrix * stored + place));
    block.for_each([&](int64_t index) {
      const auto [element, decoded] = outcomes_at(block, format, index, x.data[index]);
      (decodes ? result.decoded : result.elements)[index] = decodes ? decoded : element;
    });
  });
  result.has_choice_of_scale = has_choice;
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
  Array out(x.evaluator,
            part == &Quantized::scales ? stacked(worst.stack, worst.layout.scale_shape) : x.shape);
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
