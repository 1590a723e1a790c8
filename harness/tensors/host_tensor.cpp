#include "harness/tensors/host_tensor.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "harness/base/names.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

struct DTypeInfo {
  std::string_view name;
  std::array<std::string_view, 3> aliases;
  size_t size;
  void (*load)(const std::byte* from, int64_t step, std::span<double> to);
  void (*store)(std::span<const double> from, std::byte* to);
  const reference::Format* format;
};

// A floating-point number of 8 or 16 bits. It is made only of values that it holds exactly.
template <typename Bits, int kFraction, Bits kNan, bool kHasInfinity = true>
struct SmallFloat {
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr Bits kMagnitude = (1 << (kWidth - 1)) - 1;
  static constexpr Bits kNotFinite = kHasInfinity ? kMagnitude >> kFraction << kFraction : kNan;
  // Moved to a double's places, the fields give a number that is too small by this factor.
  static constexpr double kScale = reference::pow2(1024 - (1 << (kWidth - 2 - kFraction)));

  Bits bits;

  explicit SmallFloat(double x) {
    const uint64_t fields = std::bit_cast<uint64_t>(std::abs(x) / kScale) >> (52 - kFraction);
    bits = std::isnan(x) ? kNan : std::isinf(x) ? kNotFinite : static_cast<Bits>(fields);
    // As in PyTorch, a NaN of bfloat16 has no sign.
    if (std::signbit(x) && (kFraction != 7 || !std::isnan(x))) bits |= 1 << (kWidth - 1);
  }
  explicit operator double() const {
    if constexpr (kFraction == 7) return std::bit_cast<float>(uint32_t{bits} << 16);
    const uint64_t fields = bits & kMagnitude;
    const double special = kHasInfinity && fields == kNotFinite ? INFINITY : NAN;
    const double size =
        fields < kNotFinite ? std::bit_cast<double>(fields << (52 - kFraction)) * kScale : special;
    return std::bit_cast<double>(std::bit_cast<uint64_t>(size) | uint64_t{bits} >> (kWidth - 1)
                                                                                       << 63);
  }
};

template <typename T>
void load(const std::byte* from, int64_t step, std::span<double> to) {
  const T* const elements = reinterpret_cast<const T*>(from);
  double* const values = to.data();
  const int64_t count = std::ssize(to);
  if (step == 1) {
#pragma omp simd
    for (int64_t k = 0; k < count; ++k) values[k] = static_cast<double>(elements[k]);
  } else {
    for (int64_t k = 0; k < count; ++k) values[k] = static_cast<double>(elements[k * step]);
  }
}

template <typename T>
void store(std::span<const double> from, std::byte* to) {
  for (const double x : from) {
    const auto value = static_cast<T>(x);
    std::memcpy(to, &value, sizeof(T));
    to += sizeof(T);
  }
}

template <typename T>
constexpr DTypeInfo describe(std::string_view name, std::array<std::string_view, 3> aliases,
                             const reference::Format* format = nullptr) {
  return {name, aliases, sizeof(T), load<T>, store<T>, format};
}

// In the order of DType.
constexpr std::array kDTypes{
    describe<double>("float64", {"f64", "fp64", "double"}, &reference::kFloat64),
    describe<float>("float32", {"f32", "fp32", "float"}, &reference::kFloat32),
    describe<SmallFloat<uint16_t, 7, 0x7FC0>>("bfloat16", {"bf16", "bf16", "bf16"},
                                              &reference::kBFloat16),
    describe<SmallFloat<uint16_t, 10, 0x7E00>>("float16", {"f16", "fp16", "half"},
                                               &reference::kFloat16),
    describe<SmallFloat<uint8_t, 3, 0x7F, false>>("float8_e4m3fn", {"e4m3", "fp8_e4m3", "f8_e4m3"},
                                                  &reference::kFloat8E4M3),
    describe<SmallFloat<uint8_t, 2, 0x7F>>("float8_e5m2", {"e5m2", "fp8_e5m2", "f8_e5m2"},
                                           &reference::kFloat8E5M2),
    describe<int64_t>("int64", {"i64", "long", "long"}),
    describe<int32_t>("int32", {"i32", "int", "int"}),
    describe<uint8_t>("uint8", {"u8", "byte", "byte"}),
    describe<uint8_t>("bool", {"bool", "bool", "bool"}),
    describe<int16_t>("int16", {"i16", "short", "short"}),
    describe<int8_t>("int8", {"i8", "i8", "i8"}),
    describe<uint8_t>("float8_e4m3fnuz", {"e4m3fnuz", "fp8_e4m3fnuz", "f8_e4m3fnuz"}),
    describe<uint8_t>("float8_e5m2fnuz", {"e5m2fnuz", "fp8_e5m2fnuz", "f8_e5m2fnuz"}),
    describe<uint8_t>("float8_e8m0fnu", {"e8m0", "ue8m0", "f8_e8m0"}),
    describe<uint8_t>("float4_e2m1fn_x2", {"e2m1", "fp4", "f4"}),
};

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

}  // namespace

std::string name_of(DType dtype) { return std::string(info(dtype).name); }

size_t size_of(DType dtype) { return info(dtype).size; }

std::optional<DType> find_dtype(std::string_view name) {
  std::string key = lowercase(name);
  if (key.starts_with("torch.")) key.erase(0, key.find('.') + 1);
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == key || std::ranges::count(kDTypes[i].aliases, key) > 0) return DType(i);
  }
  return std::nullopt;
}

DType parse_dtype(std::string_view name) {
  if (const std::optional<DType> dtype = find_dtype(name)) return *dtype;
  return *find_dtype(
      pick("dtype", name,
           {"float32", "bfloat16", "float16", "f32", "bf16", "f16", "f64", "e4m3", "e5m2"}));
}

const reference::Format& format_of(DType dtype) {
  if (info(dtype).format == nullptr) {
    throw UsageError(fmt::format("expected a floating dtype, got {}", name_of(dtype)));
  }
  return *info(dtype).format;
}

std::string to_string(const Shape& shape) {
  Names sizes;
  for (const int64_t size : shape) sizes.push_back(std::to_string(size));
  return "[" + join(sizes) + "]";
}

HostTensor HostTensor::generate(DType dtype, Shape shape,
                                const std::function<double(int64_t, int64_t)>& value) {
  double elements = 1;
  for (const int64_t size : shape) elements *= static_cast<double>(size);
  if (elements > kMaxElements) {
    throw UsageError(fmt::format("a tensor of shape {} is past the limit of {} elements",
                                 to_string(shape), kMaxElements));
  }
  const DTypeInfo& type = info(dtype);
  const int64_t width = shape.empty() ? 1 : shape.back();
  HostTensor tensor{dtype, std::move(shape), {}};
  tensor.bytes.resize(tensor.size() * type.size);
  const int64_t count = tensor.size();
  reference::parallel_for(piece_count(count), 10 * count, [&](int64_t piece) {
    const int64_t first = piece * kPieceSize;
    std::vector<double> values(std::min(kPieceSize, count - first));
    for (int64_t i = first / width, k = first % width; double& x : values) {
      x = type.format != nullptr ? type.format->round(value(i, k)) : value(i, k);
      if (++k < width) continue;
      k = 0;
      ++i;
    }
    type.store(values, &tensor.bytes[first * type.size]);
  });
  return tensor;
}

double HostTensor::at(int64_t index) const {
  double value = 0;
  read_values(*this, index, 1, {&value, 1});
  return value;
}

std::vector<double> HostTensor::values() const {
  std::vector<double> all(size());
  read_values(*this, 0, 1, all);
  return all;
}

std::span<const std::byte> HostTensor::element_bytes(int64_t index) const {
  return std::span(bytes).subspan(index * size_of(dtype), size_of(dtype));
}

HostTensor HostTensor::slice(size_t axis, int64_t start, int64_t stop) const {
  HostTensor part{dtype, shape, {}};
  part.shape[axis] = stop - start;
  const int64_t step =
      reference::element_count(std::span(shape).subspan(axis + 1)) * size_of(dtype);
  for (auto block = bytes.begin(); block != bytes.end(); block += shape[axis] * step) {
    part.bytes.insert(part.bytes.end(), block + start * step, block + stop * step);
  }
  return part;
}

HostTensor HostTensor::map(DType to, const std::function<double(double)>& change) const {
  std::vector<double> changed = values();
  for (double& x : changed) x = change(x);
  HostTensor flat = generate(to, {size()}, [&](int64_t, int64_t k) { return changed[k]; });
  flat.shape = shape;
  return flat;
}

void read_values(const HostTensor& tensor, int64_t first, int64_t step, std::span<double> values) {
  const DTypeInfo& type = info(tensor.dtype);
  type.load(tensor.bytes.data() + first * type.size, step, values);
}

// The standard library compares vectors of std::byte one byte at a time.
bool same_bytes(const HostTensor& a, const HostTensor& b) {
  return a.bytes.size() == b.bytes.size() &&
         (a.bytes.empty() || std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0);
}

reference::Indices rows_between(int64_t first, int64_t last) {
  reference::Indices rows(last - first);
  std::iota(rows.begin(), rows.end(), first);
  return rows;
}

HostTensor take_rows(const HostTensor& tensor, const reference::Indices& rows) {
  HostTensor part{tensor.dtype, tensor.shape, {}};
  part.shape[0] = std::ssize(rows);
  const size_t width = tensor.bytes.size() / std::max<int64_t>(tensor.shape[0], 1);
  part.bytes.reserve(rows.size() * width);
  for (const int64_t row : rows) {
    const auto start = tensor.bytes.begin() + row * width;
    part.bytes.insert(part.bytes.end(), start, start + width);
  }
  return part;
}

}  // namespace guardbit::harness
