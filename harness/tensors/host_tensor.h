// A dense tensor in host memory. Ops and checks use this, which keeps LibTorch out of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reference/array.h"
#include "reference/format.h"

namespace guardbit::harness {

using reference::Shape;

enum class DType {
  kFloat64,
  kFloat32,
  kBFloat16,
  kFloat16,
  kFloat8E4M3,
  kFloat8E5M2,
  kInt64,
  kInt32,
  kUInt8,
  kBool,
  kInt16,
  kInt8,
  kFloat8E4M3Fnuz,
  kFloat8E5M2Fnuz,
  kFloat8E8M0,
  kFloat4E2M1x2
};

constexpr bool is_floating(DType dtype) { return dtype < DType::kInt64; }
/// Whether it is read as uint8, and only a block format gives its bytes their meaning.
constexpr bool is_opaque(DType dtype) { return dtype >= DType::kFloat8E4M3Fnuz; }

/// PyTorch's name, such as "bfloat16".
std::string name_of(DType dtype);
size_t size_of(DType dtype);
/// Reads "bf16", "BFloat16", "torch.bfloat16" and the like.
std::optional<DType> find_dtype(std::string_view name);
/// As find_dtype, but an unknown name is a UsageError.
DType parse_dtype(std::string_view name);
/// The format of a floating dtype; any other is a UsageError.
const reference::Format& format_of(DType dtype);

/// "[2, 3]"
std::string to_string(const Shape& shape);

struct HostTensor {
  /// The largest tensor that is generated, well above any real layer.
  static constexpr int64_t kMaxElements = int64_t{1} << 31;

  DType dtype = DType::kFloat32;
  Shape shape;
  std::vector<std::byte> bytes;

  /// Element k of line i (along the last axis) is value(i, k), rounded once to the dtype.
  static HostTensor generate(DType dtype, Shape shape,
                             const std::function<double(int64_t i, int64_t k)>& value);

  int64_t size() const { return reference::element_count(shape); }
  double at(int64_t index) const;
  std::vector<double> values() const;
  std::span<const std::byte> element_bytes(int64_t index) const;

  /// The elements from `start` to before `stop` along an axis.
  HostTensor slice(size_t axis, int64_t start, int64_t stop) const;
  /// The same shape in `to`, with each value x replaced by change(x).
  HostTensor map(DType to, const std::function<double(double)>& change) const;
};

using Tensors = std::vector<HostTensor>;

/// A hash of the values. NaN payloads vary by instruction set, so all NaNs hash alike; where
/// `exact` is checked so may the sign of zero.
std::string hash_of(const Tensors& outputs, bool merge_zeros);

}  // namespace guardbit::harness
