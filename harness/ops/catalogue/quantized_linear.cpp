#include "reference/ops/quantized_linear.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/ops/catalogue/block_encoding.h"
#include "harness/ops/catalogue/block_values.h"
#include "reference/execution/tiles.h"
#include "reference/ops/gemm_4bit.h"

namespace guardbit::harness {
namespace {

// The operands before they are quantised, and the experts' ids if there are any.
Inputs unquantized_operands(const Recipe& r) {
  const std::optional<reference::BlockFormat> of_x = kLeftOperand.format_in(r.parameters);
  const reference::BlockFormat of_w = parse_block_format(plain(r.parameters["w_format"]));
  const bool is_grouped = r.sizes.contains("E");
  const int64_t terms = r["K"];
  Inputs inputs;
  inputs.tensors["x"] = HostTensor::generate(
      of_x && !r.parameters["quantizes_x"] ? DType::kFloat32 : r.dtype, {r["M"], terms},
      block_values(r, "x", Role::kLeftFactor, of_x ? &*of_x : nullptr, terms));
  // Each expert starts a block.
  const int64_t rows = r["N"];
  const int64_t padded = reference::round_up(rows, std::max<int64_t>(of_w.block_rows, 1));
  inputs.tensors["w"] = HostTensor::generate(
      DType::kFloat32, is_grouped ? Shape{r["E"], rows, terms} : Shape{rows, terms},
      [&, value = block_values(r, "w", Role::kRightFactor, &of_w, terms)](int64_t i, int64_t k) {
        return value(i / rows * padded + i % rows, k);
      });
  return inputs;
}

// In runs, as grouped kernels get them. Some experts get no row, and some rows no expert.
HostTensor ids_in_runs(const Recipe& r) {
  const reference::Random random = r.random.fork("ids");
  std::vector<int64_t> ids(r["M"]);
  for (int64_t i = 0; i < r["M"]; ++i) {
    const int64_t id = random.integer(i, 0, r["E"] - 1);
    ids[i] = id == 1 && r["E"] > 2 ? 0 : id;
  }
  std::ranges::sort(ids);
  const bool has_padding = r.parameters["padding_rows"];
  return HostTensor::generate(DType::kInt32, {r["M"]}, [&](int64_t, int64_t i) {
    const bool ends_run = i > 0 && (i + 1 == r["M"] || ids[i + 1] != ids[i]);
    return has_padding && ends_run ? -1 : ids[i];
  });
}

Inputs generate_quantized_linear(const Recipe& r) {
  const Inputs plain = unquantized_operands(r);
  Inputs inputs{{},
                {{"x_format", r.parameters["x_format"]},
                 {"w_format", r.parameters["w_format"]},
                 {"dtype", name_of(r.dtype)}}};
  add_encoded(r, kRightOperand, plain.tensors.at("w"), inputs);
  const HostTensor& x = plain.tensors.at("x");
  const std::optional<reference::BlockFormat> of_x = kLeftOperand.format_in(r.parameters);
  if (of_x && !r.parameters["quantizes_x"]) {
    add_encoded(r, kLeftOperand, x, inputs);
  } else {
    inputs.tensors["x"] = x;
    if (of_x && of_x->tensor_scale != reference::TensorScale::kNone) {
      const double scale = tensor_scale_for(r, *of_x, largest_magnitude(x.values()));
      inputs.tensors["x_tensor_scale"] =
          HostTensor::generate(DType::kFloat32, {}, [&](int64_t, int64_t) { return scale; });
    }
  }
  const bool is_grouped = r.sizes.contains("E");
  if (is_grouped) inputs.tensors["ids"] = ids_in_runs(r);
  if (r.parameters["bias"]) {
    inputs.tensors["bias"] = HostTensor::generate(
        r.dtype, is_grouped ? Shape{r["E"], r["N"]} : Shape{r["N"]}, normal(r, "bias"));
  } else if (!is_grouped) {
    inputs.unquantized = [r] { return unquantized_operands(r); };
  }
  return inputs;
}

reference::Activations activations_in(const Inputs& inputs, reference::Evaluator& evaluator) {
  const std::optional<reference::BlockFormat> format = kLeftOperand.format_in(inputs.scalars);
  if (format && (format->transposed || format->packs_rows || format->has_zeros))
    throw UsageError(
        "the format of x must have M first, be packed along K and store no zero points");
  if (kLeftOperand.is_quantized(inputs)) return {kLeftOperand.view(inputs)};
  const HostTensor& x = inputs.tensors.at("x");
  if (inputs.tensors.contains("x_scales") || (!format && inputs.tensors.contains("x_tensor_scale")))
    throw UsageError(
        fmt::format("x is {}, and not quantised, so it takes no scales", name_of(x.dtype)));
  reference::Activations activations{read_input(x, evaluator)};
  if (!format) return activations;
  activations.quantizer = {*format, evaluator.contract().working};
  if (inputs.tensors.contains("x_tensor_scale"))
    activations.quantizer->tensor_scales =
        read_input(inputs.tensors.at("x_tensor_scale"), evaluator).data;
  return activations;
}

std::vector<reference::Array> quantized_linear_formula(const Operands& all) {
  reference::Evaluator& evaluator = all.evaluator();
  const std::optional<reference::Indices>& sample = evaluator.sample();
  const Inputs part = sample ? take_rows(all.op(), all.inputs(), *sample) : Inputs();
  const Inputs& inputs = sample ? part : all.inputs();
  std::optional<reference::Indices> ids;
  if (inputs.tensors.contains("ids"))
    ids = indices_of(read_input(inputs.tensors.at("ids"), evaluator));
  return results(quantized_linear(evaluator, activations_in(inputs, evaluator),
                                  kRightOperand.view(inputs), all.optional("bias"), ids));
}

// The scales of x belong to its rows, but may be swizzled, or one for all.
class QuantizedRows : public Definition {
 public:
  bool has_rows(const Inputs& inputs) const override {
    const std::optional<reference::BlockFormat> format = kLeftOperand.format_in(inputs.scalars);
    return !format || format->block_rows == 1 ||
           (format->block_rows == 0 && kLeftOperand.is_quantized(inputs));
  }

  void cut_rows(const Inputs& whole, const reference::Indices& rows, Inputs& part) const override {
    if (!whole.tensors.contains("x_scales") || !kLeftOperand.is_quantized(whole)) return;
    const reference::BlockFormat format = kLeftOperand.format_in(whole.scalars).value();
    const HostTensor& x = whole.tensors.at("x");
    if (format.block_rows != 1 || x.shape.size() != 2) return;
    const auto from =
        reference::BlockLayout::of_codes(format, x.shape[0], x.shape[1] * size_of(x.dtype));
    const HostTensor& scales = whole.tensors.at("x_scales");
    // Scales that do not fit stay as they are, for the formula to refuse.
    if (scales.size() != reference::element_count(from.scale_shape)) return;
    HostTensor& cut = part.tensors["x_scales"] =
        moved_scales(scales, {format, std::ssize(rows), from.terms},
                     [&](int64_t i, int64_t j) { return from.scales(rows[i], j); });
    if (scales.shape.size() == 1) cut.shape = {cut.size()};
  }
};

Parameter format_parameter(const char* name, const char* usual, const char* rows) {
  const auto multiples = [rows](const std::string& text) -> std::map<std::string, int64_t> {
    if (lowercase(text) == "none") return {};
    const reference::BlockFormat format = parse_block_format(text);
    return {{rows, format.row_multiple()}, {"K", format.term_multiple()}};
  };
  return {.name = name, .default_value = usual, .multiples = multiples};
}

Op quantized_product(bool is_grouped) {
  const auto bytes = [](const char* name) {
    return Argument{.name = name, .kind = Kind::kBytes, .optional = true, .is_weight = true};
  };
  const auto scale = [](const char* name) {
    return Argument{.name = name,
                    .kind = Kind::kFloating,
                    .optional = true,
                    .is_limited = true,
                    .is_weight = true};
  };
  Op op{.name = "quantized_linear",
        .kernel = "",
        .dimensions = {"M", "N", "K"},
        .families = decoding_families(),
        .parameters = {format_parameter("x_format", "none", "M"),
                       format_parameter("w_format", "", "N"),
                       {"quantizes_x", false},
                       {"bias", false},
                       {"reordered", false}},
        .arguments =
            {{.name = "x", .kind = Kind::kBytes, .per_row = true, .has_structured_lines = true},
             bytes("x_scales"),
             {.name = "w",
              .kind = Kind::kBytes,
              .checkpoint = "w",
              .is_weight = true,
              .has_structured_lines = true},
             bytes("w_scales"),
             {.name = "x_format", .kind = Kind::kText, .default_value = "none"},
             {.name = "w_format", .kind = Kind::kText},
             {.name = "dtype", .kind = Kind::kDType},
             {.name = "bias", .kind = Kind::kFloating, .optional = true},
             scale("x_tensor_scale"),
             scale("w_tensor_scale"),
             bytes("w_zeros"),
             {.name = "w_groups", .kind = Kind::kIndices, .optional = true, .is_weight = true}},
        .rounding_points = {reference::kPartialSums, reference::kProducts, reference::kScales,
                            reference::kDecodedOperands, reference::kSumBeforeBias},
        .generate = generate_quantized_linear,
        .reference = quantized_linear_formula,
        .definition = std::make_shared<QuantizedRows>()};
  if (!is_grouped) return op;
  op.name = "grouped_quantized_linear";
  op.dimensions.emplace_back("E");
  op.parameters.push_back({"padding_rows", false});
  op.arguments.insert(op.arguments.begin() + 4,
                      {.name = "ids", .kind = Kind::kIndices, .axes = {"M"}, .per_row = true});
  return op;
}

const bool kQuantizedLinear = register_op(quantized_product(/*is_grouped=*/false));
const bool kGroupedQuantizedLinear = register_op(quantized_product(/*is_grouped=*/true));

}  // namespace
}  // namespace guardbit::harness
