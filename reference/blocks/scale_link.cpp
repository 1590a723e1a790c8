#include "reference/blocks/scale_link.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "reference/blocks/decode.h"
#include "reference/evaluator.h"

namespace guardbit::reference {
namespace {

std::vector<double> inline_scales(const ScaleLink& link, const Array& x,
                                  std::span<const double> codes) {
  const BlockLayout layout(link.how.format, x.lines(), x.dim(-1));
  const std::vector<uint8_t> bytes(codes.begin(), codes.end());
  return BlockMatrix({link.how.format, {layout.code_shape, bytes}}, 0).scales;
}

}  // namespace

bool ScaleLink::has_scales_for(const ScaleLink& codes) const {
  const BlockFormat& other = codes.how.format;
  return source == codes.source && how.format.decodes_as(other) && how.format.rule == other.rule &&
         (!x || other.is_inline);
}

Array linked_codes(const Quantizer& how, const Array& x, bool as_bytes, int64_t source) {
  const Quantized quantized = quantize(how, x);
  Array codes = as_bytes ? code_bytes(*x.evaluator, quantized) : quantized_elements(how, x);
  if (quantized.has_choice_of_scale)
    codes.link = std::make_shared<ScaleLink>(source, how, as_bytes, x);
  return codes;
}

Array linked_scales(const Quantizer& how, const Array& x, bool as_bytes, int64_t source) {
  Array scales = as_bytes ? scale_bytes(*x.evaluator, quantize(how, x)) : quantized_scales(how, x);
  scales.link = std::make_shared<ScaleLink>(source, how, as_bytes);
  return scales;
}

Indices codes_of_other_scales(const ScaleLink& of_codes, std::span<const double> codes,
                              const ScaleLink& of_scales, std::vector<double> scales) {
  if (!of_codes.x) return {};
  Evaluator evaluator({});
  Array x = *of_codes.x;
  x.evaluator = &evaluator;
  Quantizer how = of_codes.how;
  if (how.format.is_inline) {
    scales = inline_scales(of_codes, x, codes);
  } else if (of_scales.is_bytes) {
    for (double& scale : scales)
      scale = how.format.scale_element->values[static_cast<uint8_t>(scale)];
  }
  how.chosen_scales = std::move(scales);
  const Array right =
      of_codes.is_bytes ? code_bytes(evaluator, quantize(how, x)) : quantized_elements(how, x);
  Indices wrong;
  for (int64_t i = 0; i < right.size(); ++i) {
    const auto open = right.open_choices.find(i);
    if (open != right.open_choices.end()
            ? std::ranges::count(open->second, codes[i]) == 0
            : std::abs(codes[i] - right.data[i].value) > right.data[i].radius)
      wrong.push_back(i);
  }
  return wrong;
}

}  // namespace guardbit::reference
