// Known mistakes in reading 4-bit weights.
#include <algorithm>

#include "harness/causes/families.h"
#include "reference/ops/gemm_4bit.h"

namespace guardbit::harness::causes {
namespace {

void drop_nesting(Inputs& inputs) {
  for (const char* name : {"absmax_8bit", "absmax_code", "absmax_offset"})
    inputs.tensors.erase(name);
}

Hypotheses nesting_mistakes() {
  const auto raw_bytes = [](Inputs& in) {
    in.tensors["absmax"] = in.tensors.at("absmax_8bit").map(DType::kFloat32, std::identity());
    drop_nesting(in);
  };
  const auto no_table = [](Inputs& in) {
    in.tensors["absmax_code"] =
        HostTensor::generate(DType::kFloat32, {256}, [](int64_t, int64_t k) { return k; });
  };
  const auto no_offset = [](Inputs& in) {
    change_values(in.tensors.at("absmax_offset"), [](double) { return 0; });
  };
  const auto one_group = [](Inputs& in) {
    HostTensor& absmax = in.tensors.at("absmax");
    change_values(absmax, [first = absmax.at(0)](double) { return first; });
  };
  return {
      {{"argument misread", "the nested scales are not decoded: their bytes are used as scales"},
       {raw_bytes}},
      {{"argument misread", "the nested scales are not looked up in \"absmax_code\""}, {no_table}},
      {{"argument misread", "the first group's \"absmax\" is used for all nested scales"},
       {one_group}},
      {{"argument ignored", "\"absmax_offset\" is ignored: the result is as if it were 0"},
       {no_offset}}};
}

// Gives each weight a scale of its own: that of the block that `block_of` says it is in.
Variant with_blocks(const std::function<int64_t(int64_t row, int64_t k, int64_t width)>& block_of) {
  return {[block_of](Inputs& in) {
    const HostTensor scales = in.tensors.at("absmax");
    const Shape shape = in.scalars.at("shape");
    in.tensors["absmax"] = HostTensor::generate(scales.dtype, shape, [&](int64_t row, int64_t k) {
      return scales.at(std::min(block_of(row, k, shape[1]), scales.size() - 1));
    });
    in.scalars["blocksize"] = 1;
  }};
}

Hypothesis rounded_before_bias(const Analysis& analysis) {
  const Format format = analysis.contract.working;
  const auto no_bias = [](Inputs& in) { in.tensors.erase("bias"); };
  const Formula formula = [format, &op = analysis.op,
                           bias = analysis.inputs.tensors.at("bias").values()](const Operands& in) {
    Arrays results = op.reference(in);
    for (size_t i = 0; Tracked& x : results[0].data)
      x.value = format.round_precision(x.value) + bias[i++ % bias.size()];
    return results;
  };
  return {{"narrow intermediate",
           "the sum is rounded to " + std::string(format.name) + " before the bias is added",
           {reference::kSumBeforeBias}},
          {.alter = no_bias, .formula = formula, .witness = 2}};
}

Hypotheses scale_mistakes(const Analysis& analysis) {
  if (analysis.inputs.tensors.contains("absmax_8bit")) return nesting_mistakes();
  const int64_t size = analysis.inputs.scalars.at("blocksize");
  const Cause by_rows{"argument misread",
                      "blocks are taken to start with each row, but they run on across rows"};
  return {
      {by_rows, with_blocks([size](int64_t row, int64_t k, int64_t width) {
         return row * width / size + k / size;
       })},
      {by_rows, with_blocks([size](int64_t row, int64_t k, int64_t width) {
         return row * (width / size) + k / size;
       })},
      {by_rows, with_blocks([size](int64_t row, int64_t k, int64_t width) {
         return row * ((width + size - 1) / size) + k / size;
       })},
      {{"argument ignored", "\"blocksize\" is ignored: the result is as if it were 64"},
       with_blocks([](int64_t row, int64_t k, int64_t width) { return (row * width + k) / 64; })}};
}

Hypotheses reading_mistakes(const Analysis& analysis) {
  Hypotheses hypotheses = scale_mistakes(analysis);
  if (analysis.inputs.tensors.contains("bias")) hypotheses.push_back(rounded_before_bias(analysis));
  if (!analysis.inputs.tensors.contains("a")) return hypotheses;
  const Hypotheses sums = split_sum_hypotheses(analysis, [](const Operands& in) {
    Arrays operands{in["a"], find_op("dequantize_4bit").reference(in)[0]};
    if (const std::optional<Array> bias = in.optional("bias")) operands.push_back(*bias);
    return operands;
  });
  hypotheses.insert(hypotheses.end(), sums.begin(), sums.end());
  return hypotheses;
}

Explanation converted_storage(Analysis& analysis) {
  const HostTensor& packed = analysis.inputs.tensors.at("packed");
  if (packed.dtype == DType::kUInt8 || analysis.is_diffuse()) return std::nullopt;
  Inputs inputs{analysis.inputs.tensors, analysis.inputs.scalars};
  inputs.tensors["packed"] = {DType::kUInt8, {std::ssize(packed.bytes), 1}, packed.bytes};
  const std::optional<Tensors> got = analysis.call(inputs, analysis.evidence.c.layout);
  if (!got || !analysis.compare(*got, analysis.evidence.oracle.outputs())[0].wrong.empty())
    return std::nullopt;
  return Cause{"argument misread",
               "\"packed\" is converted from " + name_of(packed.dtype) +
                   ", not reinterpreted: the same bytes as uint8 give the right result"};
}

const bool kGemm4bit =
    register_mistakes({"gemm_4bit", "dequantize_4bit"}, {reading_mistakes, converted_storage});

}  // namespace
}  // namespace guardbit::harness::causes
