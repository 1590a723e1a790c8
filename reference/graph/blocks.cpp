#include "reference/graph/blocks.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <set>
#include "reference/blocks/decode.h"

namespace guardbit::reference {
namespace {

const BlockFormat& block_format_of(const Step& step) {
  if (!step.blocks) throw std::invalid_argument(step.op + " needs a format");
  return *step.blocks;
}

std::vector<double> plain_values(const Array& x) {
  std::vector<double> values(x.size());
  std::ranges::transform(x.data, values.begin(), &Tracked::value);
  return values;
}

// Little-endian. An integer that hangs on a rounding could decode to anything.
std::vector<uint8_t> bytes_of(const Array& integers, int64_t width) {
  std::vector<uint8_t> bytes;
  for (const Tracked& x : integers.data) {
    if (x.radius > 0 || !(std::abs(x.value) < 0x1p62)) {
      throw std::invalid_argument(
          "codes or scales that are computed must go straight from quantize to dequantize");
    }
    for (int64_t n = 0; n < width; ++n) bytes.push_back(static_cast<int64_t>(x.value) >> 8 * n);
  }
  return bytes;
}

Shape in_bytes(Shape shape, int64_t width) {
  shape.back() *= width;
  return shape;
}

}  // namespace

Array dequantize_step(const Step& step, const BlockArguments& arguments) {
  const BlockFormat& format = block_format_of(step);
  const auto is_width = [](int64_t width) { return width >= 0 && width <= 4; };
  if (step.strides.size() != 3 || !std::ranges::all_of(step.strides, is_width))
    throw std::invalid_argument("dequantize needs three widths");
  const auto& [codes, scales, tensor_scales, zeros, groups] = arguments;
  const int64_t code_width = step.strides[0];
  const bool has_byte_scales = step.strides[1] > 0 && scales.size() > 0;
  if ((code_width == 0 && (format.code_bits() != 8 || format.is_inline)) ||
      (has_byte_scales && format.scale_element == nullptr))
    throw std::invalid_argument("the dtypes of the codes and scales do not fit the format");

  const std::vector<uint8_t> code_bytes =
      code_width > 0 ? bytes_of(codes, code_width) : std::vector<uint8_t>(codes.size());
  const std::vector<uint8_t> zero_bytes = bytes_of(zeros, step.strides[2]);
  BlockTensors tensors{format,
                       {in_bytes(codes.shape, std::max<int64_t>(code_width, 1)), code_bytes},
                       scales.shape,
                       plain_values(scales),
                       plain_values(tensor_scales)};
  if (has_byte_scales) {
    std::ranges::transform(bytes_of(scales, 1), tensors.scales.begin(),
                           [&](uint8_t code) { return format.scale_element->values[code]; });
  }
  if (zeros.size() > 0) tensors.zeros = {in_bytes(zeros.shape, step.strides[2]), zero_bytes};
  tensors.groups = indices_of(groups);
  return dequantize(*codes.evaluator, tensors,
                    {.elements = code_width == 0 ? &codes : nullptr,
                     .scales = has_byte_scales || scales.size() == 0 ? nullptr : &scales,
                     .tensor_scales = &tensor_scales});
}

Quantizer quantizer_of(const Step& step, const Array& tensor_scales) {
  return {block_format_of(step), kFloat32, tensor_scales.data};
}

Graph with_wide_products(Graph graph, const std::function<bool(const Step&)>& is_narrow) {
  std::vector<bool> narrow;
  std::vector<Step*> wide;
  bool has_narrow_product = false;
  for (Step& step : graph.steps) {
    const bool reads = std::ranges::any_of(step.args, [&](int64_t arg) { return narrow[arg]; });
    if (step.op == "linear") {
      has_narrow_product |= reads;
      if (!reads) wide.push_back(&step);
    }
    const bool rounds =
        step.blocks || (step.format && step.format->precision < kBFloat16.precision);
    narrow.push_back(is_leaf(step) ? is_narrow(step) : step.op != "linear" && (reads || rounds));
  }
  for (size_t n = 0; has_narrow_product && n < wide.size(); ++n) wide[n]->name = kWideProduct;
  return graph;
}

Graph with_fp8_products(Graph graph, const std::function<bool(const Step&)>& is_fp8) {
  // What only moves or scales numbers, which a kernel can leave until after the product.
  static const std::set<std::string> kept{
      "to_float32", "could_round",  "may_round",    "must_round", "reshape",
      "as_strided", "cat",          "gather",       "mul",        "div",
      "neg",        "in_any_order", "at_any_scale", "dequantize"};
  std::vector<bool> from_fp8;
  const auto comes_from_fp8 = [&](int64_t arg) { return from_fp8[arg]; };
  for (Step& step : graph.steps) {
    if (step.op == "linear" && std::ranges::all_of(step.args, comes_from_fp8))
      step.name = kFp8Product;
    const bool rounds = step.format && step.format->precision < kBFloat16.precision;
    const bool passes_on = kept.contains(step.op) && std::ranges::any_of(step.args, comes_from_fp8);
    from_fp8.push_back(is_leaf(step) ? is_fp8(step)
                       : step.blocks ? block_format_of(step).element->is_fp8()
                                     : step.op != "linear" && (rounds || passes_on));
  }
  return graph;
}

}  // namespace guardbit::reference
