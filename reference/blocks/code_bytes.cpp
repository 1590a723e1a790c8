// A quantiser's outcomes as the bytes that store them.
#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

#include "reference/blocks/k_quants.h"
#include "reference/blocks/quantize.h"
#include "reference/evaluator.h"
#include "reference/execution/stop.h"

namespace guardbit::reference {
namespace {

// The codes of all values within the outcomes. Infinite ends admit those that are no numbers too.
Indices codes_within(const Element& element, const Outcomes& x, int zero_point) {
  Indices codes;
  for (int code = 0; code < element.code_count(); ++code) {
    const double value = element.values[code] - zero_point;
    if (std::isinf(x.high) || (x.low <= value && value <= x.high))
      codes.push_back(element.is_integer() ? element.code_of(element.values[code]) : code);
  }
  return codes;
}

// Bytes whose fields are set one by one, each to its own choices.
class ByteChoices {
 public:
  explicit ByteChoices(int64_t size) : own_(size) {}

  void set(int64_t bit, int bits, int own, const Indices& others = {}) {
    for (int64_t byte = bit / 8; 8 * byte < bit + bits; ++byte) {
      const auto placed = [&](int64_t code) {
        return (code % (1 << bits) << bit % 8) >> 8 * (byte - bit / 8) & 255;
      };
      own_[byte] |= placed(own);
      if (others.empty()) continue;
      // Each change is kept as the bits in which it differs from the reference's own byte.
      Indices& changes = changes_.try_emplace(changes_.end(), byte, Indices{0})->second;
      const size_t before = changes.size();
      for (const int64_t code : others) {
        const int64_t change = placed(code ^ own);
        if (std::ranges::count(changes, change) > 0) continue;
        for (size_t n = 0; n < before; ++n) changes.push_back(changes[n] | change);
      }
    }
  }

  Array finish(Evaluator& evaluator, Shape shape) {
    Array out(&evaluator, std::move(shape));
    for (int64_t i = 0; i < out.size(); ++i) out.data[i].value = own_[i];
    if (evaluator.witness()) return out;
    for (auto& [byte, changes] : changes_) {
      for (int64_t& change : changes) change ^= own_[byte];
      choose(out, byte, std::move(changes));
    }
    return out;
  }

 private:
  std::vector<uint8_t> own_;
  std::map<int64_t, Indices> changes_;
};

void set_byte_scale(const Element& element, const Outcomes& scale, int64_t byte, ByteChoices& out) {
  // Padding is 0, which is no power of two.
  const int own = scale.value == 0 ? 0 : element.code_of(scale.value);
  out.set(8 * byte, 8, own, scale.low < scale.high ? codes_within(element, scale, 0) : Indices());
}

void set_float16_scale(const Outcomes& scale, int64_t byte, ByteChoices& out) {
  std::array<uint8_t, 2> own{};
  write_float16(scale.value, own);
  Indices lows;
  Indices highs;
  for (int n = 0; scale.low < scale.high && n < 256; ++n) {
    const auto value = [](int low, int high) {
      return read_float16(std::array{static_cast<uint8_t>(low), static_cast<uint8_t>(high)});
    };
    const auto [least, most] = std::minmax({value(0, n), value(255, n)});
    if (std::isinf(scale.high) ||
        (most >= scale.low && least <= scale.high && std::isfinite(least + most)))
      highs.push_back(n);
    const auto is_within = [&](int high) {
      return scale.low <= value(n, high & 255) && value(n, high & 255) <= scale.high;
    };
    if (is_within(own[1] - 1) || is_within(own[1]) || is_within(own[1] + 1)) lows.push_back(n);
  }
  out.set(8 * byte, 8, own[0], lows);
  out.set(8 * byte + 8, 8, own[1], highs);
}

}  // namespace

Array code_bytes(Evaluator& evaluator, const Quantized& quantized) {
  const BlockLayout& layout = quantized.layout;
  const BlockFormat& format = layout.format;
  const Element& element = *format.element;
  const int64_t size = element_count(layout.code_shape);
  ByteChoices out(element_count(quantized.stack) * size);
  auto next = quantized.elements.begin();
  for (int64_t line = 0; line < element_count(quantized.stack) * layout.rows; ++line) {
    stop_if_due();
    const int64_t start = line / layout.rows * size;
    const int64_t row = line % layout.rows;
    for (int64_t k = 0; k < layout.terms; ++k, ++next) {
      const double own = format.zero_point == 0 ? next->value : next->value + format.zero_point;
      const int code = element.code_of(own);
      Indices others;
      if (next->low < next->high) {
        others = codes_within(element, *next, format.zero_point);
      } else if (own == 0 && code != 0) {  // Quantisers differ in whether they keep the sign of 0.
        others = {0};
      }
      out.set(8 * start + layout.codes.places(row, k), layout.codes.bits, code, others);
    }
    for (int64_t j = 0; format.is_inline && j < layout.term_blocks; ++j) {
      const Outcomes& scale = quantized.scales[line * layout.term_blocks + j];
      const int64_t byte = start + layout.scales(row, j);
      format.scale_element != nullptr ? set_byte_scale(*format.scale_element, scale, byte, out)
                                      : set_float16_scale(scale, byte, out);
    }
  }
  return out.finish(evaluator, stacked(quantized.stack, layout.code_shape));
}

Array scale_bytes(Evaluator& evaluator, const Quantized& quantized) {
  if (quantized.layout.format.scale_element == nullptr || quantized.layout.format.is_inline)
    throw std::invalid_argument("this format's scales are no tensor of bytes");
  ByteChoices out(std::ssize(quantized.scales));
  for (int64_t i = 0; i < std::ssize(quantized.scales); ++i)
    set_byte_scale(*quantized.layout.format.scale_element, quantized.scales[i], i, out);
  return out.finish(evaluator, stacked(quantized.stack, quantized.layout.scale_shape));
}

}  // namespace guardbit::reference
