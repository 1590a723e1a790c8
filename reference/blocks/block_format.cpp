#include "reference/blocks/block_format.h"

#include <numeric>
#include <stdexcept>
#include <tuple>

#include "reference/blocks/k_quants.h"

namespace guardbit::reference {
namespace {

// The fewest codes that fill whole words.
int64_t codes_in_whole_words(const BlockFormat& format) {
  return std::lcm(format.code_bits(), 8 * format.word_bytes) / format.code_bits();
}

}  // namespace

int64_t BlockFormat::row_multiple() const {
  return packs_rows || has_zeros ? codes_in_whole_words(*this) : 1;
}

int64_t BlockFormat::term_multiple() const {
  if (is_k_quant()) return kSuperBlock;
  const int64_t packed = packs_rows ? 1 : codes_in_whole_words(*this);
  return is_inline || packing == Packing::kHalves ? std::lcm(packed, block_terms) : packed;
}

bool BlockFormat::decodes_as(const BlockFormat& other) const {
  const auto settings = [](const BlockFormat& f) {
    return std::tuple(f.element, f.block_rows, f.block_terms, f.has_scales, f.scale_element,
                      f.tensor_scale == TensorScale::kDivides, f.zero_point, f.zero_offset,
                      f.packing, f.word_bytes, f.packs_rows, f.transposed, f.swizzled, f.is_inline);
  };
  return settings(*this) == settings(other);
}

void BlockFormat::validate() const {
  const auto require = [](bool holds, const char* problem) {
    if (!holds) throw std::invalid_argument(problem);
  };
  require(element != nullptr, "it needs an element");
  const bool divides_byte = 8 % code_bits() == 0;
  require(divides_byte || is_k_quant() || has_fifth_bits() ||
              (packing == Packing::kLowFirst && !transposed && !packs_rows && !has_zeros),
          "codes that straddle bytes can only be packed low-first along K, with no zero points");
  require(packing != Packing::kHalves || ((code_bits() == 4 || has_fifth_bits()) &&
                                          block_terms > 0 && block_terms % 2 == 0 && !packs_rows),
          "packing=halves needs 4-bit codes, and blocks of an even length along K");
  require(!has_fifth_bits() || (is_inline && rule == ScaleRule::kNone),
          "5-bit codes in halves need inline scales and rule=none");
  require(packing != Packing::kAwq || (code_bits() == 4 && word_bytes == 4),
          "packing=awq needs 4-bit codes in int32 words");
  require(element->is_integer() || (zero_point == 0 && !has_zeros),
          "only integers have zero points");
  require(zero_point >= element->lowest && zero_point < element->highest,
          "the zero point must be an element below the largest");
  require(!swizzled || (stores_scales() && !transposed),
          "swizzled scales need a tensor of their own, with N first");
  require(rule != ScaleRule::kSigned || lowest() < 0, "rule=signed needs negative elements");
  const bool takes_any_scale = scale_element == nullptr || scale_element->lowest < 0;
  require(takes_any_scale || rule < ScaleRule::kMax || rule == ScaleRule::kNone,
          "e8m0 scales need a rule that gives powers of two: floor, ceil, even, rceil or nearest");
  if (is_k_quant()) {
    const bool is_q6 = packing == Packing::kQ6K;
    require(element->bits == 4 + static_cast<int>(packing) - static_cast<int>(Packing::kQ4K) &&
                block_terms == (is_q6 ? 16 : 32) && is_inline && rule == ScaleRule::kNone,
            "the settings of a K-quant cannot be changed");
  }
  if (!is_inline) return;
  require(has_scales && block_rows == 1 && block_terms > 0 && block_terms * code_bits() % 8 == 0 &&
              word_bytes == 1 && !transposed && !packs_rows && !has_zeros,
          "inline scales need blocks of whole bytes within a row, and no zero points");
  require(scale_element != nullptr || scale_format == kFloat16,
          "an inline scale is float16 or a byte");
}

}  // namespace guardbit::reference
