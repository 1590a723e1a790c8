// The one decoder of block formats.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "reference/blocks/block_layout.h"

namespace guardbit::reference {

/// A view of a tensor's bytes.
struct Bytes {
  Shape shape;  ///< The last axis counts bytes.
  std::span<const uint8_t> data;
};

/// The tensors that hold a matrix, or a stack of matrices along the leading axes of `codes`.
struct BlockTensors {
  BlockFormat format;
  Bytes codes;
  Shape scale_shape = {};
  std::vector<double> scales = {};         ///< Their values, in the order of storage.
  std::vector<double> tensor_scales = {};  ///< None, one, or one for each matrix.
  std::optional<Bytes> zeros = std::nullopt;
  Indices groups = {};  ///< The block of each term, if they are not in order.

  /// The decoded shape. Throws std::invalid_argument if the tensors do not fit together.
  Shape shape() const;
};

/// One of those matrices. It views their codes.
class BlockMatrix {
 public:
  /// The tensors must fit together.
  BlockMatrix(const BlockTensors& tensors, int64_t index);

  const BlockLayout layout;
  double tensor_scale = 1;  ///< As it is stored, which may be a divisor.
  /// A value is ((element - zero) × scale - offset) × the tensor's scale. Each of these is by
  /// block, and only a K-quant has offsets.
  std::vector<double> scales;
  std::vector<double> zeros;
  std::vector<double> offsets;

  double factor() const {
    return layout.format.tensor_scale == TensorScale::kDivides ? 1 / tensor_scale : tensor_scale;
  }
  int64_t block_of(int64_t row, int64_t k) const {
    return row / layout.block_rows * layout.term_blocks + groups_[k];
  }
  double element(int64_t row, int64_t k) const {
    return layout.format.element->values[layout.code(codes_, row, k)];
  }
  /// What is taken off element × scale.
  double subtracted(int64_t block) const {
    return (zeros.empty() ? 0 : zeros[block] * scales[block]) +
           (offsets.empty() ? 0 : offsets[block]);
  }
  /// The values of a row from position `first` on, in float64.
  void read(int64_t row, int64_t first, std::span<double> values) const;

 private:
  void read_inline_scales();

  std::span<const uint8_t> codes_;
  Indices groups_;
  bool is_reordered_;
};

/// Parts that were computed, and so have errors. They stand in for the stored ones.
struct TrackedParts {
  const Array* elements = nullptr;
  const Array* scales = nullptr;
  const Array* tensor_scales = nullptr;
};

/// The values as float32 arithmetic gives them.
Array dequantize(Evaluator& evaluator, const BlockTensors& tensors, const TrackedParts& parts = {});

/// A rounding point: a block's scale, times the tensor's, may be rounded to the working format.
inline constexpr const char* kScales = "scales";

}  // namespace guardbit::reference
