#include "harness/ops/ggml/types.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/ops/catalogue/block_encoding.h"

namespace guardbit::harness {
namespace {

const std::vector<GgmlType>& ggml_types() {
  static const std::vector<GgmlType> types{
      {"f32", DType::kFloat32},        {"f16", DType::kFloat16},
      {"bf16", DType::kBFloat16},      {"q4_0", DType::kUInt8, "q4_0"},
      {"q5_0", DType::kUInt8, "q5_0"}, {"q8_0", DType::kUInt8, "q8_0"},
      {"q4_k", DType::kUInt8, "q4_k"}, {"q5_k", DType::kUInt8, "q5_k"},
      {"q6_k", DType::kUInt8, "q6_k"}, {"mxfp4", DType::kUInt8, "gguf_mxfp4"},
      {"i32", DType::kInt32}};
  return types;
}

Names names_of_number_types() {
  Names names;
  for (const GgmlType& type : ggml_types()) {
    if (type.dtype != DType::kInt32) names.push_back(type.name);
  }
  return names;
}

}  // namespace

std::pair<int64_t, int64_t> GgmlType::block() const {
  if (block_format.empty()) return {1, size_of(dtype)};
  const reference::BlockFormat format = parse_block_format(block_format);
  const int64_t values = format.term_multiple();
  return {values, reference::BlockLayout(format, 1, values).code_shape[1]};
}

const GgmlType* find_ggml_type(const std::string& name) {
  const auto found = std::ranges::find(ggml_types(), name, &GgmlType::name);
  return found == ggml_types().end() ? nullptr : &*found;
}

GgmlType ggml_type(const std::string& name) {
  return *find_ggml_type(pick("type", name, names_of_number_types()));
}

GgmlType ggml_type(DType dtype) {
  const auto found = std::ranges::find(ggml_types(), dtype, &GgmlType::dtype);
  if (found == ggml_types().end() || !found->block_format.empty())
    throw UsageError("ggml's ops take no tensor of " + name_of(dtype) + " there");
  return *found;
}

Parameter ggml_type_parameter(const std::string& dimension) {
  return {"type", "f16", names_of_number_types(), [dimension](const std::string& name) {
            return std::map<std::string, int64_t>{{dimension, ggml_type(name).block().first}};
          }};
}

Argument of_ggml_type(const std::string& name, Names axes) {
  return {
      .name = name, .kind = Kind::kBytes, .axes = std::move(axes), .has_structured_lines = true};
}

HostTensor in_ggml_type(const Recipe& recipe, const HostTensor& values) {
  const GgmlType type = ggml_type(plain(recipe.parameters.at("type")));
  if (type.block_format.empty()) return values.map(type.dtype, [](double x) { return x; });
  Recipe in_order = recipe;
  in_order.parameters["reordered"] = false;
  Inputs encoded{{}, {{kRightOperand.format(), type.block_format}}};
  add_encoded(in_order, kRightOperand, values, encoded);
  return std::move(encoded.tensors.at(kRightOperand.codes));
}

reference::ggml::Matrices ggml_matrices(const Operands& in, const std::string& name,
                                        const std::string& type) {
  const GgmlType stated = ggml_type(plain(in.scalar(type)));
  const HostTensor& tensor = in.tensor(name);
  if (tensor.dtype != stated.dtype) {
    throw UsageError(fmt::format("\"{}\" is of the type {}, so it must hold {}, not {}", name,
                                 stated.name, name_of(stated.dtype), name_of(tensor.dtype)));
  }
  const Shape stack{
      reference::element_count(std::span(tensor.shape).first(tensor.shape.size() - 2)),
      tensor.shape.end()[-2], tensor.shape.back()};
  if (stated.block_format.empty()) return {reshape(read_input(tensor, in.evaluator()), stack)};
  const std::span bytes(reinterpret_cast<const uint8_t*>(tensor.bytes.data()), tensor.bytes.size());
  return {reference::BlockTensors{parse_block_format(stated.block_format), {stack, bytes}}};
}

Inputs inputs_like(const std::string& op, Recipe recipe, std::map<std::string, int64_t> sizes) {
  recipe.sizes = std::move(sizes);
  return find_op(op).generate(recipe);
}

bool register_ggml_op(Op op) {
  op.name = kGgml + "_" + lowercase(op.kernel);
  op.kernel = kGgml + "::" + op.kernel;
  op.device_kind = kGgml;
  return register_op(std::move(op));
}

}  // namespace guardbit::harness
