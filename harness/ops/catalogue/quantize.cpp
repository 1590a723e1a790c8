// The ops that go into a block format, and out of it.
#include <algorithm>

#include "harness/ops/catalogue/block_encoding.h"
#include "harness/ops/catalogue/block_values.h"
#include "reference/blocks/scale_link.h"
#include "reference/execution/tiles.h"

namespace guardbit::harness {
namespace {

reference::BlockFormat only_format(const Json& scalars) {
  return parse_block_format(plain(scalars.at("format")));
}

std::map<std::string, int64_t> matrix_multiples(const std::string& text) {
  const reference::BlockFormat format = parse_block_format(text);
  return {{"N", format.row_multiple()}, {"K", format.term_multiple()}};
}

const Parameter kFormat{.name = "format", .default_value = "", .multiples = matrix_multiples};

HostTensor matrix_for(const Recipe& r, DType dtype) {
  const reference::BlockFormat format = only_format(r.parameters);
  return HostTensor::generate(dtype, {r["N"], r["K"]},
                              block_values(r, "x", Role::kAlone, &format, r["K"]));
}

const bool kDequantizeBlocks = register_op({
    .name = "dequantize",
    .kernel = "",
    .dimensions = {"N", "K"},
    .families = decoding_families(),
    .parameters = {kFormat, {"reordered", false}},
    .arguments = {{.name = "codes",
                   .kind = Kind::kBytes,
                   .checkpoint = "codes",
                   .has_structured_lines = true},
                  {.name = "scales", .kind = Kind::kBytes, .optional = true},
                  {.name = "format", .kind = Kind::kText},
                  {.name = "dtype", .kind = Kind::kDType},
                  {.name = "tensor_scale", .kind = Kind::kFloating, .optional = true},
                  {.name = "zeros", .kind = Kind::kBytes, .optional = true},
                  {.name = "groups", .kind = Kind::kIndices, .optional = true}},
    .rounding_points = {reference::kScales},
    .generate =
        [](const Recipe& r) {
          Inputs inputs{{}, {{"format", r.parameters["format"]}, {"dtype", name_of(r.dtype)}}};
          add_encoded(r, kOnlyOperand, matrix_for(r, DType::kFloat32), inputs);
          return inputs;
        },
    .reference =
        [](const Operands& in) {
          return results(dequantize(in.evaluator(), kOnlyOperand.view(in.inputs())));
        },
});

Inputs generate_quantize(const Recipe& r) {
  Inputs inputs{{{"x", matrix_for(r, r.dtype)}}, {{"format", r.parameters["format"]}}};
  const reference::BlockFormat format = only_format(r.parameters);
  if (format.tensor_scale == reference::TensorScale::kNone) return inputs;
  const double scale = tensor_scale_for(r, format, largest_magnitude(inputs.tensors["x"].values()));
  inputs.tensors["tensor_scale"] =
      HostTensor::generate(DType::kFloat32, {}, [&](int64_t, int64_t) { return scale; });
  return inputs;
}

std::vector<reference::Array> quantize_formula(const Operands& in) {
  reference::Quantizer how{only_format(in.inputs().scalars), format_of(in.tensor("x").dtype)};
  if (const auto scales = in.optional("tensor_scale")) how.tensor_scales = scales->data;
  const reference::Array x = in["x"];
  std::vector<reference::Array> outputs = results(linked_codes(how, x, /*as_bytes=*/true, 0));
  if (how.format.stores_scales())
    outputs.push_back(linked_scales(how, x, /*as_bytes=*/how.format.scale_element != nullptr, 0));
  return outputs;
}

// Libraries hold the same bytes in several dtypes and shapes. They are judged as uint8.
class QuantizeDefinition : public Definition {
 public:
  std::optional<DType> output_dtype(const Inputs& inputs, size_t output) const override {
    const reference::BlockFormat format = only_format(inputs.scalars);
    if (output == 0 || format.scale_element != nullptr) return DType::kUInt8;
    return scale_dtype(format, inputs.tensors.at("x").dtype);
  }

  void conform(const Inputs& inputs, Tensors& outputs) const override {
    const reference::BlockFormat format = only_format(inputs.scalars);
    const Shape& x = inputs.tensors.at("x").shape;
    if (x.size() < 2 || x.back() % format.term_multiple() != 0 ||
        (format.packs_rows && x.end()[-2] % format.row_multiple() != 0))
      return;
    const reference::BlockLayout layout(format, x.end()[-2], x.back());
    for (size_t i = 0; i < std::min<size_t>(outputs.size(), format.stores_scales() ? 2 : 1); ++i) {
      const Shape shape = reference::stacked({x.begin(), x.end() - 2},
                                             i == 0 ? layout.code_shape : layout.scale_shape);
      HostTensor& got = outputs[i];
      const DType dtype = output_dtype(inputs, i).value_or(got.dtype);
      const bool holds_bytes = size_of(got.dtype) == 1 || !is_floating(got.dtype);
      if ((got.dtype == dtype || (dtype == DType::kUInt8 && holds_bytes)) &&
          got.bytes.size() == reference::element_count(shape) * size_of(dtype))
        got = {dtype, shape, std::move(got.bytes)};
    }
  }
};

const bool kQuantizeBlocks = register_op({
    .name = "quantize",
    .kernel = "",
    .dimensions = {"N", "K"},
    .families = quantizing_families(),
    .parameters = {kFormat},
    .arguments =
        {{.name = "x", .kind = Kind::kWorking, .axes = {"...", "N", "K"}},
         {.name = "format", .kind = Kind::kText},
         {.name = "tensor_scale", .kind = Kind::kFloating, .optional = true, .is_limited = true}},
    .outputs = {{.name = "codes", .dtype = DType::kUInt8},
                {.name = "scales", .dtype = DType::kUInt8, .is_optional = true}},
    .generate = generate_quantize,
    .reference = quantize_formula,
    .definition = std::make_shared<QuantizeDefinition>(),
});

}  // namespace
}  // namespace guardbit::harness
