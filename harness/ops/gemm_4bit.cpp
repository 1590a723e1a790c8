#include "reference/ops/gemm_4bit.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>

#include "harness/ops/checkpoints.h"
#include "harness/ops/families.h"

namespace guardbit::harness {
namespace {

using reference::kNestedBlock;

int64_t nearest(std::span<const double> table, double x) {
  return std::ranges::min_element(table, {}, [x](double entry) { return std::abs(entry - x); }) -
         table.begin();
}

std::vector<double> block_maxima(std::span<const double> values, int64_t blocksize) {
  std::vector<double> maxima((values.size() + blocksize - 1) / blocksize);
  for (size_t i = 0; i < values.size(); ++i) {
    maxima[i / blocksize] = std::max(maxima[i / blocksize], std::abs(values[i]));
  }
  return maxima;
}

// The table entry nearest to element i's share of its block's maximum.
int64_t encode(std::span<const double> table, std::span<const double> values, int64_t i,
               double maximum) {
  return nearest(table, i < std::ssize(values) && maximum > 0 ? values[i] / maximum : 0);
}

HostTensor vector_of(std::span<const double> values) {
  return HostTensor::generate(DType::kFloat32, {std::ssize(values)},
                              [&](int64_t, int64_t k) { return values[k]; });
}

void add_nested_scales(std::vector<double> scales, Inputs& inputs) {
  const double mean = std::accumulate(scales.begin(), scales.end(), 0.0) / scales.size();
  for (double& scale : scales) scale -= mean;
  const std::vector<double> maxima = block_maxima(scales, kNestedBlock);
  std::vector<double> code(256);  // Denser near 0, as real ones are.
  for (int i = 0; i < 256; ++i) code[i] = (i / 127.5 - 1) * std::abs(i / 127.5 - 1);

  inputs.tensors["absmax"] = vector_of(maxima);
  inputs.tensors["absmax_code"] = vector_of(code);
  inputs.tensors["absmax_offset"] =
      HostTensor::generate(DType::kFloat32, {}, [&](int64_t, int64_t) { return mean; });
  inputs.tensors["absmax_8bit"] = HostTensor::generate(
      DType::kUInt8, {std::ssize(scales)},
      [&](int64_t, int64_t j) { return encode(code, scales, j, maxima[j / kNestedBlock]); });
}

// Quantises the family's weights, so that the decoded ones keep its character.
void add_weight(const Recipe& r, Inputs& inputs) {
  const int64_t blocksize = r.parameters["blocksize"];
  if (blocksize < 1) throw UsageError("gemm_4bit: blocksize must be at least 1");
  const auto table = reference::code_values(r.parameters["quant_type"].get<std::string>());
  const std::vector<double> w =
      HostTensor::generate(DType::kFloat32, {r["N"], r["K"]}, weights(r, "w", r["K"])).values();
  const std::vector<double> scales = block_maxima(w, blocksize);
  const auto code = [&](int64_t i) {
    return encode(table, w, i, scales[std::min(i, std::ssize(w) - 1) / blocksize]);
  };

  HostTensor packed =
      HostTensor::generate(DType::kUInt8, {(std::ssize(w) + 1) / 2, 1},
                           [&](int64_t i, int64_t) { return 16 * code(2 * i) + code(2 * i + 1); });
  packed.dtype = parse_dtype(r.parameters["storage"].get<std::string>());
  if (packed.bytes.size() % size_of(packed.dtype) != 0) {
    throw UsageError(std::format("gemm_4bit: {} bytes cannot be stored as {}", packed.bytes.size(),
                                 name_of(packed.dtype)));
  }
  packed.shape[0] = packed.bytes.size() / size_of(packed.dtype);
  inputs.tensors["packed"] = packed;
  inputs.scalars = {{"shape", {r["N"], r["K"]}},
                    {"blocksize", blocksize},
                    {"quant_type", r.parameters["quant_type"]}};
  if (r.parameters["nested"]) {
    add_nested_scales(scales, inputs);
  } else {
    inputs.tensors["absmax"] = vector_of(scales);
  }
}

Inputs generate(const Recipe& r) {
  Inputs inputs;
  add_weight(r, inputs);
  const int64_t batch = r.parameters["batch"];
  const Shape shape = batch > 0 ? Shape{batch, r["M"], r["K"]} : Shape{r["M"], r["K"]};
  inputs.tensors["a"] = HostTensor::generate(r.dtype, shape, activations(r, "a", r["K"]));
  if (r.parameters["bias"]) {
    const bool whole = r.family == "integers" || r.family == "ties";
    inputs.tensors["bias"] = HostTensor::generate(
        r.dtype, {r["N"]}, [&, bell = normal(r, "bias")](int64_t i, int64_t k) {
          return whole ? std::round(4 * bell(i, k)) : bell(i, k);
        });
  }
  return inputs;
}

std::vector<reference::Array> evaluate(const Operands& in) {
  const auto flat = [&](const std::string& name) {
    return reshape(in[name], {in.tensor(name).size()});
  };
  const Shape shape = in.scalar("shape");
  if (shape.size() != 2) throw UsageError("gemm_4bit: shape must be [N, K]");
  const reference::Array scales =
      in.optional("absmax_8bit") ? nested_scales(in.indices("absmax_8bit"), flat("absmax_code"),
                                                 flat("absmax"), flat("absmax_offset"))
                                 : flat("absmax");
  const std::vector<std::byte>& bytes = in.tensor("packed").bytes;
  const std::span packed(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const std::string quant_type = lowercase(in.scalar("quant_type").get<std::string>());
  return {gemm_4bit(in["a"],
                    dequantize_4bit(packed, shape, scales, in.scalar("blocksize"), quant_type),
                    in.optional("bias"))};
}

const bool kRegistered = register_op({
    .name = "gemm_4bit",
    .kernel = "guardbit::gemm_4bit",
    .dimensions = {"M", "N", "K"},
    .families = product_families(),
    .parameters = {{"quant_type", "nf4", {"nf4", "fp4"}},
                   {"blocksize", 64},
                   {"nested", false},
                   {"bias", false},
                   {"storage", "uint8", {"uint8", "float16", "bfloat16", "float32"}},
                   {"batch", 0}},
    .arguments = {{.name = "a", .kind = Kind::kWorking, .axes = {"...", "K"}, .per_row = true},
                  {.name = "packed", .kind = Kind::kBytes, .load = load_weight_4bit},
                  {.name = "shape", .kind = Kind::kSizes},
                  {.name = "absmax", .kind = Kind::kFloat32},
                  {.name = "blocksize", .kind = Kind::kInteger},
                  {.name = "quant_type", .kind = Kind::kText},
                  {.name = "bias", .kind = Kind::kWorking, .axes = {"N"}, .optional = true},
                  {.name = "absmax_8bit", .kind = Kind::kIndices, .optional = true},
                  {.name = "absmax_code", .kind = Kind::kFloat32, .optional = true},
                  {.name = "absmax_offset", .kind = Kind::kFloating, .optional = true}},
    .generate = generate,
    .reference = evaluate,
});

}  // namespace
}  // namespace guardbit::harness
