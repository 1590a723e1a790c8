// A quantised matrix among an op's arguments.
#pragma once

#include <string>

#include "harness/ops/block_format.h"
#include "harness/ops/op.h"
#include "reference/blocks/decode.h"

namespace guardbit::harness {

/// The names of its arguments.
struct BlockOperand {
  std::string codes;
  std::string prefix;  ///< Of the others.

  std::string scales() const { return prefix + "scales"; }
  std::string tensor_scale() const { return prefix + "tensor_scale"; }
  std::string zeros() const { return prefix + "zeros"; }
  std::string groups() const { return prefix + "groups"; }
  std::string format() const { return prefix + "format"; }

  /// Nothing, if it is "none" or not given.
  std::optional<reference::BlockFormat> format_in(const Json& scalars) const;
  /// Whether the inputs hold it as codes, and not as numbers that the kernel is to quantise.
  bool is_quantized(const Inputs& inputs) const;
  /// A view of it. Tensors that do not fit its format, or each other, are a UsageError.
  reference::BlockTensors view(const Inputs& inputs) const;
};

inline const BlockOperand kOnlyOperand{"codes", ""};
inline const BlockOperand kLeftOperand{"x", "x_"};
inline const BlockOperand kRightOperand{"w", "w_"};

/// Scales in the layout `to`. Block (i, j) holds the element at
/// source(i, j), or zero bytes if there is none.
HostTensor moved_scales(const HostTensor& scales, const reference::BlockLayout& to,
                        const std::function<int64_t(int64_t i, int64_t j)>& source);

}  // namespace guardbit::harness
