#include "reference/ops/gemm_4bit.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/ops/families.h"
#include "reference/execution/tiles.h"

namespace guardbit::harness {
namespace {

using reference::kNestedBlock;

int64_t nearest(std::span<const double> table, double x) {
  return std::ranges::min_element(table, {}, [x](double entry) { return std::abs(entry - x); }) -
         table.begin();
}

std::vector<double> block_maxima(std::span<const double> values, int64_t blocksize) {
  std::vector<double> maxima(reference::block_count(std::ssize(values), blocksize));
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
  const auto table = reference::code_values(r.parameters["quant_type"].get<std::string>());
  const std::vector<double> w =
      HostTensor::generate(DType::kFloat32, {r["N"], r["K"]}, weights(r, "w", r["K"])).values();
  const std::vector<double> scales = block_maxima(w, blocksize);
  const auto code = [&](int64_t i) {
    return encode(table, w, i, scales[std::min<int64_t>(i, std::ssize(w) - 1) / blocksize]);
  };

  HostTensor packed =
      HostTensor::generate(DType::kUInt8, {(std::ssize(w) + 1) / 2, 1},
                           [&](int64_t i, int64_t) { return 16 * code(2 * i) + code(2 * i + 1); });
  packed.dtype = parse_dtype(r.parameters["storage"].get<std::string>());
  if (packed.bytes.size() % size_of(packed.dtype) != 0) {
    throw UsageError(fmt::format("gemm_4bit: {} bytes cannot be stored as {}", packed.bytes.size(),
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

Inputs generate_gemm_4bit(const Recipe& r) {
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

std::string quant_type(const Operands& in) { return lowercase(plain(in.scalar("quant_type"))); }

reference::PackedWeight packed_weight(const Operands& in) {
  const auto flat = [&](const std::string& name) {
    return reshape(in[name], {in.tensor(name).size()});
  };
  const Shape shape = in.scalar("shape");
  if (shape.size() != 2) throw UsageError("the shape of a 4-bit weight must be [N, K]");
  reference::Array scales = in.optional("absmax_8bit")
                                ? nested_scales(in.indices("absmax_8bit"), flat("absmax_code"),
                                                flat("absmax"), flat("absmax_offset"))
                                : flat("absmax");
  const std::vector<std::byte>& bytes = in.tensor("packed").bytes;
  const std::span packed(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  return {packed, shape, std::move(scales), in.scalar("blocksize"), quant_type(in)};
}

const Parameter kQuantType{"quant_type", "nf4", {"nf4", "fp4"}};
const Parameter kBlocksize{"blocksize", 64};
const Parameter kNested{"nested", false};
const Parameter kStorage{"storage", "uint8", {"uint8", "float16", "bfloat16", "float32"}};

// The arguments that describe a weight, with one of the op's own in their midst.
std::vector<Argument> weight_arguments(std::vector<Argument> first, const Argument& middle) {
  first.insert(first.end(), {{.name = "packed", .kind = Kind::kBytes, .checkpoint = "bitsandbytes"},
                             {.name = "shape", .kind = Kind::kSizes},
                             {.name = "absmax", .kind = Kind::kFloat32},
                             {.name = "blocksize", .kind = Kind::kInteger},
                             {.name = "quant_type", .kind = Kind::kText},
                             middle,
                             {.name = "absmax_8bit", .kind = Kind::kIndices, .optional = true},
                             {.name = "absmax_code", .kind = Kind::kFloat32, .optional = true},
                             {.name = "absmax_offset", .kind = Kind::kFloating, .optional = true}});
  return first;
}

const bool kGemm = register_op({
    .name = "gemm_4bit",
    .kernel = "guardbit::gemm_4bit",
    .dimensions = {"M", "N", "K"},
    .families = product_families(),
    .parameters = {kQuantType, kBlocksize, kNested, kStorage, {"bias", false}, {"batch", 0}},
    .arguments = weight_arguments(
        {{.name = "a", .kind = Kind::kWorking, .axes = {"...", "K"}, .per_row = true}},
        {.name = "bias", .kind = Kind::kWorking, .axes = {"N"}, .optional = true}),
    .rounding_points = {reference::kPartialSums, reference::kProducts, "code values", "scales",
                        reference::kSumBeforeBias},
    .generate = generate_gemm_4bit,
    .reference =
        [](const Operands& in) {
          return results(gemm_4bit(in["a"], packed_weight(in), in.optional("bias")));
        },
});

const bool kDequantize = register_op({
    .name = "dequantize_4bit",
    .kernel = "guardbit::dequantize_4bit",
    .dimensions = {"N", "K"},
    .families = {"normal", "outliers", "zeros"},
    .parameters = {kQuantType, kBlocksize, kNested, kStorage},
    .arguments = weight_arguments({}, {.name = "dtype", .kind = Kind::kDType}),
    .generate =
        [](const Recipe& r) {
          Inputs inputs;
          add_weight(r, inputs);
          inputs.scalars["dtype"] = name_of(r.dtype);
          return inputs;
        },
    // A plain value is one float32 product. A nested scale may or may not come from an FMA.
    .reference =
        [](const Operands& in) {
          const reference::PackedWeight w = packed_weight(in);
          reference::Array weight =
              dequantize_4bit(w.packed, w.shape, w.scales, w.blocksize, w.quant_type);
          if (in.optional("absmax_8bit")) return results(std::move(weight));
          return results(round_to(reference::kFloat32, exact(std::move(weight))));
        },
});

const bool kQuantize = register_op({
    .name = "quantize_4bit",
    .kernel = "guardbit::quantize_4bit",
    .dimensions = {"N", "K"},
    .families = {"normal", "integers", "positive", "outliers", "tiny", "uneven", "zeros"},
    .parameters = {kQuantType, kBlocksize},
    .arguments = {{.name = "w", .kind = Kind::kWorking},
                  {.name = "blocksize", .kind = Kind::kInteger},
                  {.name = "quant_type", .kind = Kind::kText}},
    .outputs = {{"packed", DType::kUInt8}, {"absmax", DType::kFloat32}},
    .generate =
        [](const Recipe& r) {
          return Inputs{
              {{"w", HostTensor::generate(r.dtype, {r["N"], r["K"]}, activations(r, "w", r["K"]))}},
              r.parameters};
        },
    .reference =
        [](const Operands& in) {
          return quantize_4bit(in["w"], in.scalar("blocksize"), quant_type(in));
        },
});

}  // namespace
}  // namespace guardbit::harness
