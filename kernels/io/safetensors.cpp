#include "kernels/io/safetensors.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/io/json.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

using DtypeTag = std::pair<std::string_view, at::ScalarType>;
constexpr auto kDtypeTags = std::to_array<DtypeTag>({
    {"BOOL", at::kBool},
    {"U8", at::kByte},
    {"I8", at::kChar},
    {"U16", at::kUInt16},
    {"I16", at::kShort},
    {"U32", at::kUInt32},
    {"I32", at::kInt},
    {"U64", at::kUInt64},
    {"I64", at::kLong},
    {"F8_E4M3", at::kFloat8_e4m3fn},
    {"F8_E5M2", at::kFloat8_e5m2},
    {"F16", at::kHalf},
    {"BF16", at::kBFloat16},
    {"F32", at::kFloat},
    {"F64", at::kDouble},
});

StoredTensor as_stored(const std::string& name, const at::Tensor& tensor, at::Tensor& dense) {
  TORCH_CHECK_VALUE(tensor.defined() && tensor.layout() == at::kStrided, "tensor \"", name,
                    "\" must be a strided tensor");
  const auto known = std::ranges::find(kDtypeTags, tensor.scalar_type(), &DtypeTag::second);
  TORCH_CHECK_VALUE(known != kDtypeTags.end(), "tensor \"", name, "\" has dtype ",
                    dtype_name(tensor.scalar_type()), ", which is not supported");
  dense = tensor.cpu().contiguous();
  return {name, std::string(known->first), dense.sizes().vec(),
          static_cast<int64_t>(dense.nbytes()), dense.const_data_ptr()};
}

}  // namespace

TensorFile read_safetensors(const std::filesystem::path& path, const TensorFilter& wanted) {
  TensorFile file;
  const auto allocate = [&](const StoredTensor& stored) {
    TORCH_CHECK_VALUE(std::ranges::count(kDtypeTags, stored.dtype, &DtypeTag::first) > 0,
                      "its dtype \"", stored.dtype, "\" is not supported");
    const at::ScalarType dtype =
        std::ranges::find(kDtypeTags, stored.dtype, &DtypeTag::first)->second;
    return (file.tensors[stored.name] = at::empty(stored.shape, dtype)).data_ptr();
  };
  file.metadata =
      with_value_errors([&] { return read_stored_tensors(path, wanted, allocate); }).metadata;
  return file;
}

void write_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  std::vector<at::Tensor> dense;
  std::vector<StoredTensor> stored;
  with_value_errors([&] {
    with_context("cannot write " + path.string(), [&] {
      for (const auto& [name, tensor] : file.tensors)
        stored.push_back(as_stored(name, tensor, dense.emplace_back()));
    });
    write_stored_tensors(path, std::move(stored), file.metadata);
  });
}

}  // namespace guardbit
