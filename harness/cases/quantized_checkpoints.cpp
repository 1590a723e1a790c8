#include "harness/cases/quantized_checkpoints.h"

#include <fmt/format.h>
#include <algorithm>
#include <bit>

#include "harness/ops/block_operand.h"
#include "harness/tensors/gguf.h"

namespace guardbit::harness {
namespace {

// What follows a layer's name. The first five are those of its codes.
const Names kPartNames{".qweight",
                       ".weight_packed",
                       ".weight",
                       ".blocks",
                       "_blocks",
                       "",
                       ".qzeros",
                       ".scales",
                       "_scales",
                       ".g_idx",
                       ".weight_scale",
                       ".weight_scale_2",
                       ".weight_scale_inv",
                       ".weight_global_scale",
                       ".weight_zero_point",
                       ".weight_g_idx",
                       ".weight_shape"};
constexpr int kCodeNames = 5;

std::string layer_of(const std::string& tensor) {
  for (const std::string& suffix : std::span(kPartNames).first(kCodeNames)) {
    if (tensor.ends_with(suffix)) return tensor.substr(0, tensor.size() - suffix.size());
  }
  return tensor;
}

// The length of the blocks of which so many cover an axis. A power of two, if one fits.
std::string block_length(int64_t size, int64_t blocks) {
  if (blocks <= 1) return "all";
  const int64_t power = std::bit_ceil<uint64_t>((size + blocks - 1) / blocks);
  return std::to_string((size + power - 1) / power == blocks ? power : size / blocks);
}

class Layer {
 public:
  Layer(const std::filesystem::path& file, std::string name, const BlockOperand& operand)
      : name_(std::move(name)), operand_(operand) {
    dump_ = read_dump(file, [&](const std::string& tensor) {
      return tensor.starts_with(name_) &&
             std::ranges::count(kPartNames, tensor.substr(name_.size())) > 0;
    });
  }

  // Nothing, if it has no scales, and so is no quantised layer.
  std::optional<Inputs> read() {
    std::string format;
    if (has(".qweight")) {
      format = gptq_or_awq();
    } else if (has(".weight_packed")) {
      format = compressed_tensors();
    } else if (has(".blocks") || has("_blocks")) {
      format = gpt_oss(has(".blocks") ? "." : "_");
    } else if (has(".weight_scale") || has(".weight_scale_inv")) {
      format = unpacked();
    } else {
      return std::nullopt;
    }
    inputs_.scalars[operand_.format()] = format;
    return std::move(inputs_);
  }

 private:
  bool has(const std::string& part) const { return dump_.tensors.contains(name_ + part); }

  HostTensor& take(const std::string& part, const std::string& argument, size_t least_axes = 0) {
    if (!has(part)) throw UsageError(fmt::format("\"{}{}\" is missing", name_, part));
    HostTensor& tensor = inputs_.tensors[argument] = std::move(dump_.tensors.at(name_ + part));
    if (tensor.shape.size() < least_axes || tensor.bytes.empty()) {
      throw UsageError(
          fmt::format("\"{}{}\" cannot have the shape {}", name_, part, to_string(tensor.shape)));
    }
    return tensor;
  }

  std::string gptq_or_awq() {
    const Shape codes = take(".qweight", operand_.codes, 2).shape;
    const Shape scales = take(".scales", operand_.scales(), 2).shape;
    const int64_t bits = 32 * take(".qzeros", operand_.zeros(), 2).shape.back() / scales.back();
    if (bits != 2 && bits != 4 && bits != 8)
      throw UsageError(fmt::format("its zero points have {} bits; only 2, 4 and 8 are read", bits));
    if (has(".g_idx")) take(".g_idx", operand_.groups());
    const bool is_gptq = codes.back() == scales.back();
    const int64_t terms = codes.end()[-2] * (is_gptq ? 32 / bits : 1);
    return with_changes(is_gptq ? "gptq" : "awq", bits, block_length(terms, scales.end()[-2]));
  }

  static std::string with_changes(std::string preset, int64_t bits, const std::string& block) {
    if (bits != 4) preset += fmt::format(" element=uint{}", bits);
    return block == "128" ? preset : fmt::format("{} block=1x{}", preset, block);
  }

  std::string compressed_tensors() {
    const HostTensor& codes = take(".weight_packed", operand_.codes, 2);
    const HostTensor& scales = take(".weight_scale", operand_.scales(), 1);
    if (codes.dtype != DType::kInt32) {
      if (!is_floating(scales.dtype)) return "mxfp4";
      take(".weight_global_scale", operand_.tensor_scale());
      return "nvfp4_compressed";
    }
    if (has(".weight_zero_point")) take(".weight_zero_point", operand_.zeros());
    if (has(".weight_g_idx")) take(".weight_g_idx", operand_.groups());
    const std::vector<double> shape = take(".weight_shape", "shape").values();
    inputs_.tensors.erase("shape");
    const double bits = 32.0 * codes.shape.back() / shape.back();
    if (bits != 4 && bits != 8) {
      throw UsageError(fmt::format("{} words cannot hold exactly {} codes of 4 or 8 bits",
                                   codes.shape.back(), shape.back()));
    }
    const std::string block =
        block_length(shape.back(), scales.shape.size() > 1 ? scales.shape.back() : 1);
    return with_changes("int4_compressed", bits, block) + (bits == 8 ? " zero_point=128" : "");
  }

  // Its codes have an axis of blocks, and one of their 16 bytes.
  std::string gpt_oss(const std::string& joint) {
    Shape& shape = take(joint + "blocks", operand_.codes, 3).shape;
    shape.end()[-2] *= shape.back();
    shape.pop_back();
    take(joint + "scales", operand_.scales());
    return "mxfp4";
  }

  std::string unpacked() {
    const HostTensor& codes = take(has(".weight") || !has("") ? ".weight" : "", operand_.codes, 2);
    const HostTensor& scales =
        take(has(".weight_scale") ? ".weight_scale" : ".weight_scale_inv", operand_.scales());
    if (has(".weight_zero_point") && codes.dtype == DType::kInt8)
      take(".weight_zero_point", operand_.zeros());
    if (codes.dtype == DType::kUInt8 || codes.dtype == DType::kFloat4E2M1x2) {
      if (!is_floating(scales.dtype)) return "mxfp4";
      take(".weight_scale_2", operand_.tensor_scale());
      return "nvfp4";
    }
    return by_scales(codes, scales, /*is_deepseek=*/has(".weight_scale_inv"));
  }

  static std::string by_scales(const HostTensor& codes, const HostTensor& scales,
                               bool is_deepseek) {
    const int64_t rows = codes.shape.end()[-2];
    const int64_t terms = codes.shape.back();
    const int64_t term_blocks = scales.shape.size() == codes.shape.size() ? scales.shape.back() : 1;
    const int64_t row_blocks = scales.size() / term_blocks / (codes.size() / rows / terms);
    const bool is_int8 = codes.dtype == DType::kInt8;
    const std::string element =
        is_int8 || codes.dtype == DType::kFloat8E4M3 ? "" : " element=" + name_of(codes.dtype);
    const bool has_byte_scales = !is_floating(scales.dtype);
    if (!is_int8 && has_byte_scales && row_blocks == rows && term_blocks == (terms + 31) / 32)
      return "mxfp8" + element;
    const std::string changes = element + (has_byte_scales ? " scale=e8m0 rule=rceil" : "");
    const bool has_squares = row_blocks == (rows + 127) / 128 && term_blocks == (terms + 127) / 128;
    if (!is_int8 && has_squares && (is_deepseek || scales.size() > 1))
      return "deepseek_weights" + changes;
    const std::string block =
        block_length(rows, row_blocks) + "x" + block_length(terms, term_blocks);
    if (!is_int8 && block == "allxall") return "fp8_tensor" + changes;
    return (is_int8 ? "int8_channel" : "fp8_channel") + changes +
           (block == "1xall" ? "" : " block=" + block);
  }

  std::string name_;
  const BlockOperand& operand_;
  Dump dump_;
  Inputs inputs_;
};

template <const BlockOperand& kOperand>
std::optional<Inputs> read_quantized(const std::filesystem::path& file, const std::string& tensor) {
  if (is_gguf(file)) {
    GgufTensor found = read_gguf(file, tensor);
    return Inputs{{{kOperand.codes, std::move(found.blocks)}}, {{kOperand.format(), found.format}}};
  }
  Layer layer(file, layer_of(tensor), kOperand);
  try {
    return layer.read();
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}: {}", file.string(), tensor, error.what()));
  }
}

const bool kQuantizedReaders = [] {
  checkpoint_readers().insert(
      {{"codes", read_quantized<kOnlyOperand>}, {"w", read_quantized<kRightOperand>}});
  return true;
}();

}  // namespace

void require_fitting(const Argument& argument, const Source& source, const Inputs& inputs) {
  for (const BlockOperand& operand : {kOnlyOperand, kRightOperand}) {
    try {
      if (argument.checkpoint == operand.codes) operand.view(inputs);
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("{}: {}: {}", source.file, source.tensor, error.what()));
    }
  }
}

}  // namespace guardbit::harness
