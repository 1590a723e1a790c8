#include "harness/ops/block_operand.h"

#include <fmt/format.h>
#include <algorithm>

namespace guardbit::harness {
namespace {

bool is_plain_integer(DType dtype) { return !is_floating(dtype) && !is_opaque(dtype); }

// Integers may hold any codes, but a dtype with a meaning of its own must have the format's.
void require_holds(const std::string& name, DType dtype, const reference::Element& element) {
  if (is_plain_integer(dtype) || dtype == find_dtype(element.name)) return;
  throw UsageError(
      fmt::format("\"{}\" is {}, but its format has {} there", name, name_of(dtype), element.name));
}

reference::Bytes bytes_in(const HostTensor& tensor) {
  Shape shape = tensor.shape;
  if (!shape.empty()) shape.back() *= size_of(tensor.dtype);
  return {shape, {reinterpret_cast<const uint8_t*>(tensor.bytes.data()), tensor.bytes.size()}};
}

std::vector<double> scale_values(const std::string& name, const HostTensor& scales,
                                 const reference::Element* element) {
  if (is_floating(scales.dtype)) return scales.values();
  if (element == nullptr || size_of(scales.dtype) != 1) {
    throw UsageError(fmt::format("\"{}\" must hold floating-point numbers{}, not {}", name,
                                 element != nullptr ? " or bytes" : "", name_of(scales.dtype)));
  }
  require_holds(name, scales.dtype, *element);
  std::vector<double> values(scales.size());
  std::ranges::transform(bytes_in(scales).data, values.begin(),
                         [&](uint8_t code) { return element->values[code]; });
  return values;
}

}  // namespace

std::optional<reference::BlockFormat> BlockOperand::format_in(const Json& scalars) const {
  const Json text = scalars.value(format(), Json());
  if (text.is_null() || lowercase(plain(text)) == "none") return std::nullopt;
  return parse_block_format(plain(text));
}

bool BlockOperand::is_quantized(const Inputs& inputs) const {
  const DType dtype = inputs.tensors.at(codes).dtype;
  return !is_floating(dtype) || size_of(dtype) == 1;
}

reference::BlockTensors BlockOperand::view(const Inputs& inputs) const {
  const auto given = [&](const std::string& name) {
    return inputs.tensors.contains(name) ? &inputs.tensors.at(name) : nullptr;
  };
  const std::optional<reference::BlockFormat> stated = format_in(inputs.scalars);
  if (!stated) throw UsageError(fmt::format("\"{}\" holds codes, so it needs a format", codes));
  require_holds(codes, inputs.tensors.at(codes).dtype, *stated->element);
  reference::BlockTensors tensors{*stated, bytes_in(inputs.tensors.at(codes))};
  if (const HostTensor* tensor = given(scales())) {
    tensors.scale_shape = tensor->shape;
    tensors.scales = scale_values(scales(), *tensor, stated->scale_element);
  }
  if (const HostTensor* tensor = given(tensor_scale())) tensors.tensor_scales = tensor->values();
  if (const HostTensor* tensor = given(zeros())) {
    require_holds(zeros(), tensor->dtype, *stated->element);
    tensors.zeros = bytes_in(*tensor);
  }
  if (const HostTensor* tensor = given(groups())) {
    for (const double group : tensor->values())
      tensors.groups.push_back(std::clamp(group, -0x1p62, 0x1p62));
  }
  try {
    tensors.shape();
  } catch (const std::invalid_argument& error) {
    throw UsageError(fmt::format("\"{}\" as {:.200}: {}", codes, plain(inputs.scalars.at(format())),
                                 error.what()));
  }
  return tensors;
}

HostTensor moved_scales(const HostTensor& scales, const reference::BlockLayout& to,
                        const std::function<int64_t(int64_t, int64_t)>& source) {
  const size_t width = size_of(scales.dtype);
  HostTensor moved{scales.dtype, to.scale_shape, {}};
  moved.bytes.resize(moved.size() * width);
  for (int64_t i = 0; i < to.row_blocks; ++i) {
    for (int64_t j = 0; j < to.term_blocks; ++j) {
      if (const int64_t from = source(i, j); from >= 0 && from < scales.size())
        std::ranges::copy(scales.element_bytes(from), &moved.bytes[to.scales(i, j) * width]);
    }
  }
  return moved;
}

}  // namespace guardbit::harness
