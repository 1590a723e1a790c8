#include "harness/host_tensor.h"

#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>
#include <c10/util/Half.h>

#include <array>
#include <cstring>
#include <format>
#include <utility>

#include "harness/names.h"

namespace guardbit::harness {
namespace {

struct DTypeInfo {
  std::string_view name;
  std::array<std::string_view, 3> aliases;
  size_t size;
  double (*load)(const std::byte*);
  void (*store)(std::byte*, double);
  const reference::Format* format;
};

template <typename T>
constexpr DTypeInfo describe(std::string_view name, std::array<std::string_view, 3> aliases,
                             const reference::Format* format = nullptr) {
  const auto load = [](const std::byte* from) {
    T value;
    std::memcpy(static_cast<void*>(&value), from, sizeof(T));
    return static_cast<double>(value);
  };
  const auto store = [](std::byte* to, double x) {
    const auto value = static_cast<T>(x);
    std::memcpy(to, &value, sizeof(T));
  };
  return {name, aliases, sizeof(T), load, store, format};
}

// In the order of DType.
constexpr std::array kDTypes{
    describe<double>("float64", {"f64", "fp64", "double"}, &reference::kFloat64),
    describe<float>("float32", {"f32", "fp32", "float"}, &reference::kFloat32),
    describe<c10::BFloat16>("bfloat16", {"bf16", "bf16", "bf16"}, &reference::kBFloat16),
    describe<c10::Half>("float16", {"f16", "fp16", "half"}, &reference::kFloat16),
    describe<c10::Float8_e4m3fn>("float8_e4m3fn", {"e4m3", "fp8_e4m3", "f8_e4m3"},
                                 &reference::kFloat8E4M3),
    describe<c10::Float8_e5m2>("float8_e5m2", {"e5m2", "fp8_e5m2", "f8_e5m2"},
                               &reference::kFloat8E5M2),
    describe<int64_t>("int64", {"i64", "long", "long"}),
    describe<int32_t>("int32", {"i32", "int", "int"}),
    describe<uint8_t>("uint8", {"u8", "byte", "byte"}),
    describe<uint8_t>("bool", {"bool", "bool", "bool"}),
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
    throw UsageError(std::format("expected a floating dtype, got {}", name_of(dtype)));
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
    throw UsageError(std::format("a tensor of shape {} is past the limit of {} elements",
                                 to_string(shape), kMaxElements));
  }
  const DTypeInfo& type = info(dtype);
  const int64_t width = shape.empty() ? 1 : shape.back();
  HostTensor tensor{dtype, std::move(shape), {}};
  tensor.bytes.resize(tensor.size() * type.size);
  for (int64_t i = 0, count = tensor.size(); i * width < count; ++i) {
    for (int64_t k = 0; k < width; ++k) {
      // c10 would round to float32 on the way to 16 bits, which is a second rounding.
      const double x = type.format != nullptr ? type.format->round(value(i, k)) : value(i, k);
      type.store(&tensor.bytes[(i * width + k) * type.size], x);
    }
  }
  return tensor;
}

double HostTensor::at(int64_t index) const { return info(dtype).load(element_bytes(index).data()); }

std::vector<double> HostTensor::values() const {
  std::vector<double> all(size());
  for (int64_t i = 0; i < std::ssize(all); ++i) all[i] = at(i);
  return all;
}

std::span<const std::byte> HostTensor::element_bytes(int64_t index) const {
  return std::span(bytes).subspan(index * size_of(dtype), size_of(dtype));
}

HostTensor HostTensor::rows_from(int64_t first) const { return slice(0, first, shape[0]); }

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
  HostTensor flat = generate(to, {size()}, [&](int64_t, int64_t k) { return change(at(k)); });
  flat.shape = shape;
  return flat;
}

}  // namespace guardbit::harness
