#include "harness/probes/arena.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "harness/torch_tensor.h"

namespace guardbit::harness {
namespace {

constexpr int64_t kGuardElements = 256;  // Keeps a dense tensor as aligned as a fresh one.

// Where a tensor's elements lie in its slab.
struct Geometry {
  Shape sizes;
  Shape strides;
  int64_t offset = kGuardElements;
  int64_t extent = 0;

  Geometry(const Shape& shape, const std::string& layout) : sizes(shape), strides(shape.size()) {
    std::vector<size_t> order(shape.size());  // Innermost axis first.
    std::iota(order.rbegin(), order.rend(), 0);
    if (layout == "transposed" && order.size() > 1) std::swap(order[0], order[1]);
    if (layout == "offset") ++offset;

    int64_t stride = layout == "strided" || (layout == "sliced" && order.size() == 1) ? 2 : 1;
    for (const size_t axis : order) {
      strides[axis] = stride;
      stride *= std::max<int64_t>(shape[axis], 1);
      if (layout == "sliced" && axis == order[0]) stride = 2 * stride + 3;
    }
    extent = offset + stride + kGuardElements;
  }

  at::Tensor view(const at::Tensor& slab) const { return slab.as_strided(sizes, strides, offset); }
};

at::Tensor image_of(const HostTensor& tensor, const Geometry& geometry) {
  const at::Tensor values = as_torch(tensor);
  at::Tensor image = at::empty({geometry.extent}, values.options());
  std::memset(image.data_ptr(), kPoison[0], image.nbytes());
  geometry.view(image).copy_(values);
  return image;
}

HostTensor rolled(HostTensor tensor) {
  if (tensor.bytes.empty()) return tensor;
  std::ranges::rotate(tensor.bytes, tensor.bytes.begin() + size_of(tensor.dtype));
  return tensor;
}

bool same_bytes(const at::Tensor& a, const at::Tensor& b) {
  return a.nbytes() == 0 || std::memcmp(a.contiguous().const_data_ptr(),
                                        b.contiguous().const_data_ptr(), a.nbytes()) == 0;
}

}  // namespace

Arena::Arena(const Inputs& inputs, const std::string& layout, c10::Device device) {
  for (const auto& [name, tensor] : inputs.tensors) {
    const Geometry geometry(tensor.shape, layout);
    Slab& slab = slabs_[name];
    slab.images = {image_of(rolled(tensor), geometry).to(device),
                   image_of(tensor, geometry).to(device)};
    slab.memory = slab.images[1].clone();
    views_[name] = geometry.view(slab.memory);
  }
}

void Arena::load(Contents contents) {
  for (auto& [name, slab] : slabs_) slab.memory.copy_(slab.images[static_cast<size_t>(contents)]);
  loaded_ = contents;
}

void Arena::inspect(const std::optional<std::string>& written, MemoryFaults& faults) const {
  for (const auto& [name, slab] : slabs_) {
    const auto report = [&](Names& list) {
      if (std::ranges::count(list, name) == 0) list.push_back(name);
    };
    const at::Tensor before = slab.images[static_cast<size_t>(loaded_)].cpu();
    at::Tensor after = slab.memory.cpu();
    if (same_bytes(before, after)) continue;

    const auto elements = [&view = views_.at(name)](const at::Tensor& memory) {
      return memory.as_strided(view.sizes(), view.strides(), view.storage_offset());
    };
    if (name != written && !same_bytes(elements(before), elements(after)))
      report(faults.changed_inputs);
    after = after.clone();
    elements(after).copy_(elements(before));
    if (!same_bytes(before, after)) report(faults.trampled_inputs);
  }
}

Names Arena::aliased_by(const at::Tensor& output) const {
  Names names;
  if (output.numel() == 0) return names;
  const auto address = reinterpret_cast<uintptr_t>(output.const_data_ptr());
  for (const auto& [name, slab] : slabs_) {
    // MPS "pointers" are handles, so there only a shared storage shows an alias.
    const auto start = reinterpret_cast<uintptr_t>(slab.memory.const_data_ptr());
    const bool inside =
        !output.is_mps() && address >= start && address < start + slab.memory.nbytes();
    if (inside || output.is_alias_of(slab.memory)) names.push_back(name);
  }
  return names;
}

}  // namespace guardbit::harness
