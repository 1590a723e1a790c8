#include "harness/probes/torch/tensor.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <format>

#include "harness/base/names.h"

namespace guardbit::harness {
namespace {

// In the order of DType.
constexpr std::array kScalarTypes{at::kDouble,        at::kFloat,       at::kBFloat16, at::kHalf,
                                  at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kLong,     at::kInt,
                                  at::kByte,          at::kBool,        at::kShort,    at::kChar};

}  // namespace

DType from_torch(at::ScalarType type) {
  const auto found = std::ranges::find(kScalarTypes, type);
  if (found == kScalarTypes.end())
    throw UsageError(std::format("no op takes or gives {} tensors", toString(type)));
  return DType(found - kScalarTypes.begin());
}

HostTensor to_host(const at::Tensor& tensor) {
  const DType dtype = from_torch(tensor.scalar_type());
  const at::Tensor dense = tensor.detach().cpu().resolve_neg().contiguous();
  const auto* bytes = static_cast<const std::byte*>(dense.const_data_ptr());
  return {dtype, dense.sizes().vec(), {bytes, bytes + dense.nbytes()}};
}

at::ScalarType to_torch(DType dtype) { return kScalarTypes[static_cast<size_t>(dtype)]; }

at::Tensor as_torch(const HostTensor& tensor) {
  return at::from_blob(const_cast<std::byte*>(tensor.bytes.data()), tensor.shape,
                       to_torch(tensor.dtype));
}

const at::Tensor& find_tensor(const TensorFile& contents, const std::string& name,
                              const std::filesystem::path& file) {
  if (contents.tensors.contains(name)) return contents.tensors.at(name);
  Names names = contents.skipped;
  for (const auto& [each, tensor] : contents.tensors) names.push_back(each);
  return contents.tensors.at(pick("tensor in " + file.string(), name, names));
}

}  // namespace guardbit::harness
