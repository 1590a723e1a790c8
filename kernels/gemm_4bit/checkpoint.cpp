#include "kernels/gemm_4bit/checkpoint.h"

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/gemm_4bit/front.h"
#include "kernels/io/json.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

const at::Tensor& stored(const TensorFile& file, const std::string& key) {
  const auto found = file.tensors.find(key);
  TORCH_CHECK_VALUE(found != file.tensors.end(), "there is no tensor \"", key, "\"");
  return found->second;
}

nlohmann::json read_quant_state(const TensorFile& file, const std::string& weight) {
  const std::string prefix = weight + ".quant_state.bitsandbytes__";
  const std::string type = file.tensors.contains(prefix + "nf4") ? "nf4" : "fp4";
  TORCH_CHECK_VALUE(file.tensors.contains(prefix + type), "there is no tensor \"", prefix,
                    "nf4\" or \"...fp4\"");
  const at::Tensor text = stored(file, prefix + type).cpu().contiguous();
  TORCH_CHECK_TYPE(text.scalar_type() == at::kByte, "its quant_state must be uint8, got ",
                   dtype_name(text.scalar_type()));
  nlohmann::json state = parse_json_object(
      {static_cast<const char*>(text.const_data_ptr()), static_cast<size_t>(text.numel())});
  TORCH_CHECK_VALUE(state.at("quant_type") == type, "quant_type must be \"", type,
                    "\" as in its key, got ", state.at("quant_type"));
  return state;
}

// The kernels have the tables built in, so a file with another one would be decoded wrongly.
void check_quant_map(const at::Tensor& quant_map, QuantType type) {
  const CodeTable& table = code_table(type);
  const at::Tensor values = dense_f32(quant_map.cpu());
  // Loose enough for a table that was saved in bf16.
  const auto near = [](float a, float b) { return std::abs(a - b) <= 0x1p-8F; };
  TORCH_CHECK_VALUE(
      std::ranges::equal(std::span(values.const_data_ptr<float>(), values.numel()), table, near),
      "its quant_map is not the standard table of its quant_type");
}

Weight4bit collect_weight(const TensorFile& file, const std::string& key) {
  const nlohmann::json state = read_quant_state(file, key);
  Weight4bit weight;
  weight.packed = stored(file, key);
  weight.shape = read_sizes(state, "shape");
  weight.absmax = stored(file, key + ".absmax");
  weight.blocksize = read_size(state, "blocksize");
  weight.quant_type = state.at("quant_type");
  if (state.contains("nested_blocksize")) {
    TORCH_CHECK_VALUE(read_size(state, "nested_blocksize") == kNestedBlocksize,
                      "nested_blocksize must be ", kNestedBlocksize, ", got ",
                      state.at("nested_blocksize"));
    weight.absmax_8bit = weight.absmax;
    weight.absmax = stored(file, key + ".nested_absmax");
    weight.absmax_code = stored(file, key + ".nested_quant_map");
    weight.absmax_offset = at::scalar_tensor(state.at("nested_offset").get<double>(),
                                             weight.packed.options().dtype(at::kFloat));
  }
  const QuantSizes sizes = check_dequantize_4bit(
      weight.packed, weight.shape, weight.absmax, weight.blocksize, weight.quant_type, at::kFloat,
      weight.absmax_8bit, weight.absmax_code, weight.absmax_offset);
  check_quant_map(stored(file, key + ".quant_map"), sizes.type);
  return weight;
}

}  // namespace

Weight4bit read_weight_4bit(const TensorFile& file, const std::string& layer) {
  return with_value_errors([&] {
    return with_context("cannot read the 4-bit layer \"" + layer + "\"",
                        [&] { return collect_weight(file, layer + ".weight"); });
  });
}

}  // namespace guardbit
