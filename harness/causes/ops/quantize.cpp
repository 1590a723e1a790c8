// Known mistakes in quantize_4bit. Its results are choices, so each mistake is known by a sign.
#include <algorithm>

#include "harness/causes/families.h"
#include "reference/ops/gemm_4bit.h"

namespace guardbit::harness::causes {
namespace {

constexpr size_t kFewestBytes = 8;

Explanation wrong_maxima(const Analysis& analysis, const HostTensor& w, int64_t blocksize) {
  const Output& absmax = analysis.outputs[1];
  const auto is_signed = [&](int64_t block) {
    double top = -reference::kInfinity;
    for (int64_t i = block * blocksize; i < std::min(w.size(), (block + 1) * blocksize); ++i)
      top = std::max(top, w.at(i));
    return absmax.got[block] == top;
  };
  if (absmax.wrong.size() > 2 && std::ranges::all_of(absmax.wrong, is_signed))
    return Cause{"formula", "a block's scale is its largest value, not its largest magnitude"};
  const int64_t last = absmax.size() - 1;
  if (last > 2 && w.size() % blocksize != 0 && absmax.wrong == Indices{last} &&
      !(absmax.got[last] <= 2 * absmax.right.data[last].value))
    return Cause{"padding counted",
                 "the short last block's scale is too large: what lies past its end is counted"};
  return std::nullopt;
}

Explanation quantize_signs(Analysis& analysis) {
  const HostTensor& w = analysis.inputs.tensors.at("w");
  const int64_t blocksize = analysis.inputs.scalars.at("blocksize");
  const Output& packed = analysis.outputs[0];
  const Output& absmax = analysis.outputs[1];
  if (!absmax.wrong.empty()) return wrong_maxima(analysis, w, blocksize);
  if (packed.wrong.size() < kFewestBytes) return std::nullopt;

  const auto every = [&](const auto& holds) { return std::ranges::all_of(packed.wrong, holds); };
  const auto code = [&](int64_t element) {
    return static_cast<int64_t>(packed.got[element / 2]) >> (element % 2 == 0 ? 4 : 0) & 15;
  };
  const auto scale = [&](int64_t element) {
    return absmax.got[std::min(element, w.size() - 1) / blocksize];
  };
  const auto is_swapped = [&](int64_t i) {
    const int64_t swapped = 16 * code(2 * i + 1) + code(2 * i);
    const auto open = packed.right.open_choices.find(i);
    return open == packed.right.open_choices.end() ? swapped == packed.right.data[i].value
                                                   : std::ranges::count(open->second, swapped) > 0;
  };
  if (every(is_swapped))
    return Cause{"argument misread",
                 "the nibbles are swapped: an even element belongs in the high one"};
  if (every([&](int64_t i) { return scale(2 * i) == 0; }) && std::ranges::max(absmax.got) > 0)
    return Cause{"special value",
                 "only blocks of zeros are wrong; are they divided by their scale of 0?"};

  const auto table =
      reference::code_values(lowercase(plain(analysis.inputs.scalars.at("quant_type"))));
  const auto is_next_below = [&](int64_t element) {
    if (element >= w.size() || scale(element) == 0) return true;
    const double share = w.at(element) / scale(element);
    const double chosen = table[code(element)];
    return chosen <= share + 1e-6 &&
           std::ranges::none_of(table, [&](double x) { return chosen < x && x < share - 1e-6; });
  };
  if (every([&](int64_t i) { return is_next_below(2 * i) && is_next_below(2 * i + 1); }) &&
      packed.wrong.size() >= 4 * kFewestBytes)
    return Cause{"truncation", "each value gets the code below it, not the nearest"};
  return std::nullopt;
}

const bool kQuantize = register_mistakes({"quantize_4bit"}, {.test = quantize_signs});

}  // namespace
}  // namespace guardbit::harness::causes
