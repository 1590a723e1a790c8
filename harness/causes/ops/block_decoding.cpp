// Known mistakes in reading a block format. Most are a kernel that is right for another format.
#include <fmt/format.h>
#include <algorithm>

#include "harness/causes/ops/block_arithmetic.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness::causes {
namespace {

using reference::BlockFormat;
using reference::BlockLayout;

// The element of the scales' tensor that a kernel reads for block (i, j).
using ScaleSource = std::function<int64_t(const BlockLayout&, int64_t i, int64_t j)>;

class Misreadings {
 public:
  Misreadings(const Analysis& analysis, const BlockOperand& operand, Hypotheses& hypotheses)
      : inputs_(analysis.inputs),
        operand_(operand),
        format_(operand.format_in(inputs_.scalars).value()),
        hypotheses_(hypotheses) {}

  void of_codes() {
    const std::vector<std::pair<const char*, const char*>> orders{
        {"low_first", "the first code of a byte is taken from its low bits"},
        {"high_first", "the first code of a byte is taken from its high bits"},
        {"halves", "a byte is taken to hold the codes j and j + half a block"},
        {"awq", "a word is taken to hold the codes 0, 2, 4, 6, 1, 3, 5, 7"}};
    const std::string& own = kPackings[static_cast<size_t>(format_.packing)];
    for (const auto& [packing, words] : orders) {
      if (format_.code_bits() < 8 && packing != own)
        as_format(fmt::format("packing={}", packing),
                  fmt::format("the nibble order is wrong: {}", words));
    }
    if (format_.packing == reference::Packing::kHalves && format_.code_bits() == 4) {
      add("the nibble order is wrong: the two halves of a block are swapped",
          [operand = operand_](Inputs& in) {
            const BlockLayout layout = layout_in(in, operand);
            HostTensor& codes = in.tensors.at(operand.codes);
            const int64_t size = reference::element_count(layout.code_shape);
            for (int64_t line = 0; line < std::ssize(codes.bytes) / size * layout.rows; ++line) {
              for (int64_t k = 0; k < layout.terms; ++k) {
                const int64_t bit = layout.codes.places(line % layout.rows, k);
                std::byte& byte = codes.bytes[line / layout.rows * size + bit / 8];
                if (bit % 8 == 0) byte = byte << 4 | byte >> 4;
              }
            }
          });
    }
    if (format_.element->name == "uint4" && format_.zero_point != 0)
      as_format("element=int4 zero_point=0",
                "the codes are read as two's complement, with no zero point");
    if (format_.element->name == "int8")
      as_format("element=uint8", "the codes are read as unsigned");
  }

  void of_zero_points() {
    const bool is_stored = inputs_.tensors.contains(operand_.zeros());
    for (const int change : {-1, 1}) {
      const std::string words =
          fmt::format("the zero point is one too {}", change < 0 ? "low" : "high");
      if (is_stored) {
        as_format(fmt::format("zero_offset={}", format_.zero_offset + change),
                  words + "; GPTQ stores it less 1, but its second version and AWQ do not");
      } else if (format_.zero_point != 0) {
        as_format(fmt::format("zero_point={}", format_.zero_point + change), words);
      }
    }
    if (is_stored) {
      const int middle = format_.element->lowest < 0 ? 0 : format_.element->code_count() / 2;
      as_format(fmt::format("zeros=false zero_point={}", middle),
                fmt::format("the zero points are ignored: each is taken as {}", middle),
                operand_.zeros());
    }
    if (inputs_.tensors.contains(operand_.groups()))
      as_format("", "the groups are ignored: the terms are taken to be in order",
                operand_.groups());
  }

  void of_scales() {
    if (inputs_.tensors.contains(operand_.tensor_scale())) {
      const bool divides = format_.tensor_scale == reference::TensorScale::kDivides;
      as_format(divides ? "tensor_scale=multiplies" : "tensor_scale=divides",
                "the tensor's scale is inverted: it multiplies in ModelOpt's NVFP4, and divides in "
                "that of compressed-tensors");
      as_format("", "the tensor's scale is ignored", operand_.tensor_scale());
    }
    if (!inputs_.tensors.contains(operand_.scales())) return;
    add("the scales are inverted: they multiply, even if they are named weight_scale_inv",
        [name = operand_.scales()](Inputs& in) {
          HostTensor& scales = in.tensors.at(name);
          scales = is_floating(scales.dtype)
                       ? scales.map(DType::kFloat32, [](double x) { return 1 / x; })
                       : scales.map(scales.dtype, [](double x) { return std::max(254 - x, 0.0); });
        });
    of_scale_places();
  }

 private:
  static BlockLayout layout_in(const Inputs& in, const BlockOperand& operand) {
    return reference::BlockMatrix(operand.view(in), 0).layout;
  }

  void of_scale_places() {
    for (const int step : {1, -1}) {
      const char* const which = step > 0 ? "next" : "previous";
      for (const bool wraps : {true, false}) {
        from(fmt::format("each scale is taken from the {} block", which),
             [=](const BlockLayout& at, int64_t i, int64_t j) {
               return at.scales(i, wraps ? (j + step + at.term_blocks) % at.term_blocks
                                         : std::clamp<int64_t>(j + step, 0, at.term_blocks - 1));
             });
      }
      from(fmt::format("each scale is taken from the {} block", which),
           [=](const BlockLayout& at, int64_t i, int64_t j) {
             const int64_t count = reference::element_count(at.scale_shape);
             return (at.scales(i, j) + step + count) % count;
           });
    }
    from("the first block's scale is used for the whole row",
         [](const BlockLayout& at, int64_t i, int64_t) { return at.scales(i, 0); });
    from("the first row's scales are used for all rows",
         [](const BlockLayout& at, int64_t, int64_t j) { return at.scales(0, j); });
    from("a short last block takes the scale of the one before",
         [](const BlockLayout& at, int64_t i, int64_t j) {
           return at.scales(i, std::min(j, std::max<int64_t>(at.terms / at.block_terms - 1, 0)));
         });
    if (format_.swizzled) {
      const char* const words = "the scales are read in plain order, or were swizzled twice";
      from(words,
           [](const BlockLayout& at, int64_t i, int64_t j) { return i * at.scale_shape[1] + j; });
      from(words,
           [](const BlockLayout& at, int64_t i, int64_t j) { return i * at.term_blocks + j; });
      from("the scales are unswizzled twice", [](const BlockLayout& at, int64_t i, int64_t j) {
        const int64_t once = at.scales(i, j);
        return swizzled_place(at, once / at.scale_shape[1], once % at.scale_shape[1]);
      });
      return;
    }
    from("the scales are read as transposed", [](const BlockLayout& at, int64_t i, int64_t j) {
      return at.format.transposed ? i * at.term_blocks + j : j * at.row_blocks + i;
    });
    if (format_.transposed) return;
    from("the scales are read as if they were swizzled", swizzled_place);
  }

  static int64_t swizzled_place(const BlockLayout& at, int64_t i, int64_t j) {
    return reference::swizzled_position(i, j, at.term_blocks);
  }

  void add(const std::string& words, std::function<void(Inputs&)> alter,
           const char* kind = "argument misread") {
    const std::string where = operand_.prefix.empty() ? "" : fmt::format("in {}, ", operand_.codes);
    hypotheses_.push_back({{kind, where + words}, {std::move(alter)}});
  }

  void as_format(const std::string& settings, const std::string& words,
                 const std::string& dropped = "") {
    const auto alter = [=, name = operand_.format()](Inputs& in) {
      in.scalars[name] = plain(in.scalars[name]) + " " + settings;
      in.tensors.erase(dropped);
    };
    add(words, alter, dropped.empty() ? "argument misread" : "argument ignored");
  }

  void from(const std::string& words, const ScaleSource& source) {
    add(words, [source, operand = operand_](Inputs& in) {
      const BlockLayout layout = layout_in(in, operand);
      HostTensor& scales = in.tensors.at(operand.scales());
      const int64_t count = reference::element_count(layout.scale_shape);
      std::vector<std::byte> bytes;
      for (int64_t first = 0; first < scales.size(); first += count) {
        const HostTensor moved = moved_scales(
            scales, layout, [&](int64_t i, int64_t j) { return first + source(layout, i, j); });
        bytes.insert(bytes.end(), moved.bytes.begin(), moved.bytes.end());
      }
      scales.bytes = std::move(bytes);
    });
  }

  const Inputs& inputs_;
  const BlockOperand& operand_;
  BlockFormat format_;
  Hypotheses& hypotheses_;
};

void add_misreadings(const Analysis& analysis, const BlockOperand& operand,
                     Hypotheses& hypotheses) {
  Misreadings misreadings(analysis, operand, hypotheses);
  misreadings.of_codes();
  misreadings.of_zero_points();
  misreadings.of_scales();
}

Hypotheses decoding_mistakes(const Analysis& analysis) {
  Hypotheses hypotheses;
  add_misreadings(analysis, kOnlyOperand, hypotheses);
  std::ranges::move(arithmetic_mistakes(analysis, kOnlyOperand), std::back_inserter(hypotheses));
  return hypotheses;
}

Hypotheses expert_mistakes(const Inputs& inputs) {
  Hypotheses hypotheses{
      {{"argument misread", "a row whose id is -1 takes expert 0"}, {[](Inputs& in) {
         change_values(in.tensors.at("ids"), [](double id) { return std::max(id, 0.0); });
       }}}};
  for (const std::string& name :
       {kRightOperand.scales(), kRightOperand.tensor_scale(), kRightOperand.zeros()}) {
    if (!inputs.tensors.contains(name) || inputs.tensors.at(name).shape.empty()) continue;
    const auto of_first = [name](Inputs& in) {
      HostTensor& tensor = in.tensors.at(name);
      tensor = take_rows(tensor, Indices(tensor.shape[0]));
    };
    hypotheses.push_back(
        {{"argument misread", fmt::format("the first expert's \"{}\" is used for all", name)},
         {of_first}});
  }
  return hypotheses;
}

Hypotheses product_mistakes(const Analysis& analysis) {
  Hypotheses hypotheses;
  const Inputs& inputs = analysis.inputs;
  add_misreadings(analysis, kRightOperand, hypotheses);
  if (kLeftOperand.is_quantized(inputs)) add_misreadings(analysis, kLeftOperand, hypotheses);
  std::ranges::move(inputs.tensors.contains("ids") ? expert_mistakes(inputs)
                                                   : arithmetic_mistakes(analysis, kRightOperand),
                    std::back_inserter(hypotheses));
  return hypotheses;
}

const bool kDecoding = register_mistakes({"dequantize"}, {decoding_mistakes});
const bool kQuantizedProducts =
    register_mistakes({"quantized_linear", "grouped_quantized_linear"}, {product_mistakes});

}  // namespace
}  // namespace guardbit::harness::causes
