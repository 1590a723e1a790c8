#include "harness/probes/torch/arena.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <fmt/format.h>
#include <algorithm>
#include <cstring>

#include "harness/cases/case.h"
#include "harness/probes/geometry.h"
#include "harness/probes/torch/tensor.h"

namespace guardbit::harness {
namespace {

// An expanded axis has one element in memory, and PyTorch refuses to write it more than once.
at::Tensor elements_in(const at::Tensor& image, Shape shape, const Strides& where) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (where.strides[axis] == 0) shape[axis] = std::min<int64_t>(shape[axis], 1);
  }
  return copyable(image).as_strided(shape, where.strides, where.offset);
}

at::Tensor image_of(const HostTensor& tensor, const Geometry& geometry) {
  const at::Tensor values = as_torch(tensor);
  at::Tensor image = at::empty({geometry.pieces, geometry.piece_size}, values.options());
  std::memset(image.data_ptr(), guard_byte(tensor.dtype), image.nbytes());
  const at::Tensor target = elements_in(image, tensor.shape, geometry.in_image);
  target.copy_(copyable(values).as_strided(target.sizes(), values.strides()));
  return image;
}

// Memory for rows that lie far apart. On the host only the pages that are touched ever exist. An
// offset that wraps at 32 bits lands in as much again before it, and so gives wrong values and no
// signal.
at::Tensor vast_memory(int64_t elements, const at::TensorOptions& options) {
  constexpr int64_t kBefore = int64_t{1} << 31;
  if (!options.device().is_cpu()) return at::empty({kBefore + elements}, options).slice(0, kBefore);
  const size_t width = options.dtype().itemsize();
  const size_t bytes = (kBefore + elements) * width;
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw UsageError(fmt::format("the layout \"{}\" needs {} GiB of address space: {}",
                                 kDistantLayout, bytes >> 30, std::strerror(errno)));
  }
  return at::from_blob(
      static_cast<std::byte*>(start) + kBefore * width, {elements},
      [start, bytes](void*) { munmap(start, bytes); }, options);
}

HostTensor rolled(HostTensor tensor, size_t turn) {
  std::ranges::rotate(tensor.bytes, tensor.bytes.begin() + turn);
  return tensor;
}

// A dense tensor between its guard bands, in host memory. It needs no image: the tensor's own bytes
// are, in two runs, what the memory should hold.
class DenseSlab {
 public:
  DenseSlab(const at::Tensor& memory, const HostTensor& tensor, size_t turn)
      : guard_{guard_byte(tensor.dtype)} {
    const size_t width = size_of(tensor.dtype);
    const std::span all(static_cast<std::byte*>(memory.data_ptr()), memory.nbytes());
    bands_ = {all.first(kGuardElements * width), all.last(kGuardElements * width)};
    elements_ = all.subspan(kGuardElements * width, tensor.bytes.size());
    runs_ = {std::span(tensor.bytes).subspan(turn), std::span(tensor.bytes).first(turn)};
  }

  void fill() const {
    for (const std::span<std::byte> band : bands_) std::ranges::fill(band, guard_);
    std::ranges::copy(runs_[1], std::ranges::copy(runs_[0], elements_.begin()).out);
  }

  bool holds_elements() const {
    return std::memcmp(elements_.data(), runs_[0].data(), runs_[0].size()) == 0 &&
           std::ranges::equal(elements_.subspan(runs_[0].size()), runs_[1]);
  }

  bool holds_guards() const {
    return std::ranges::all_of(bands_, [&](std::span<std::byte> band) {
      return std::ranges::count(band, guard_) == std::ssize(band);
    });
  }

 private:
  std::byte guard_;
  std::array<std::span<std::byte>, 2> bands_;
  std::span<std::byte> elements_;
  std::array<std::span<const std::byte>, 2> runs_;
};

bool same_contents(const at::Tensor& a, const at::Tensor& b) {
  return a.nbytes() == 0 || std::memcmp(a.contiguous().const_data_ptr(),
                                        b.contiguous().const_data_ptr(), a.nbytes()) == 0;
}

}  // namespace

Arena::Arena(const Op& op, const Inputs& inputs, const std::string& layout, c10::Device device) {
  for (const auto& [name, tensor] : inputs.tensors) {
    const Geometry geometry(op, inputs, name, layout, device.is_cpu());
    const Strides& strides = geometry.given;
    const bool far_apart = geometry.pieces > 1;
    Slab& slab = slabs_[name];
    slab.in_image = geometry.in_image;
    slab.turn = op.decoy_turn(name, tensor);
    if (device.is_cpu() && !tensor.bytes.empty() &&
        strides == strides_for(tensor.shape, "contiguous")) {
      slab.dense = &tensor;
      slab.memory = at::empty({1, geometry.piece_size}, to_torch(tensor.dtype));
      DenseSlab(slab.memory, tensor, 0).fill();
      views_[name] = slab.memory.as_strided(tensor.shape, strides.strides, kGuardElements);
      continue;
    }
    slab.images = {image_of(rolled(tensor, slab.turn), geometry).to(device),
                   image_of(tensor, geometry).to(device)};
    const at::Tensor& image = slab.images[1];
    const int64_t apart = far_apart ? strides.strides[0] : 0;
    slab.memory = far_apart ? vast_memory(apart * (geometry.pieces - 1) + geometry.piece_size,
                                          image.options())
                                  .as_strided(image.sizes(), {apart, 1})
                                  .copy_(image)
                            : image.clone();
    views_[name] = slab.memory.as_strided(tensor.shape, strides.strides,
                                          slab.memory.storage_offset() + geometry.in_image.offset);
  }
}

void Arena::load(Contents contents) {
  for (auto& [name, slab] : slabs_) {
    if (slab.dense == nullptr) {
      slab.memory.copy_(slab.images[static_cast<size_t>(contents)]);
      continue;
    }
    DenseSlab(slab.memory, *slab.dense, contents == Contents::kDecoy ? slab.turn : 0).fill();
    // As a copy would: a kernel may rightly keep what it made of a weight until the version
    // changes.
    if (!slab.memory.is_inference()) slab.memory.unsafeGetTensorImpl()->bump_version();
  }
  loaded_ = contents;
}

void Arena::inspect(const Names& written, MemoryFaults& faults) const {
  for (const auto& [name, slab] : slabs_) {
    const auto report = [&](Names& list) {
      if (std::ranges::count(list, name) == 0) list.push_back(name);
    };
    Names& changed =
        std::ranges::count(written, name) > 0 ? faults.written_inputs : faults.changed_inputs;
    if (slab.dense != nullptr) {
      const DenseSlab dense(slab.memory, *slab.dense, loaded_ == Contents::kDecoy ? slab.turn : 0);
      if (!dense.holds_elements()) report(changed);
      if (!dense.holds_guards()) report(faults.trampled_inputs);
      continue;
    }
    const at::Tensor before = slab.images[static_cast<size_t>(loaded_)].cpu();
    at::Tensor after = slab.memory.cpu().contiguous();
    if (same_contents(before, after)) continue;

    const auto elements = [&](const at::Tensor& image) {
      return elements_in(image, views_.at(name).sizes().vec(), slab.in_image);
    };
    if (!same_contents(elements(before), elements(after))) report(changed);
    after = after.clone();
    elements(after).copy_(elements(before));
    if (!same_contents(before, after)) report(faults.trampled_inputs);
  }
}

Names Arena::aliased_by(const at::Tensor& output) const {
  Names names;
  if (output.numel() == 0) return names;
  const auto address = reinterpret_cast<uintptr_t>(output.const_data_ptr());
  for (const auto& [name, slab] : slabs_) {
    // MPS "pointers" are handles, so there only a shared storage shows an alias.
    const auto start = reinterpret_cast<uintptr_t>(slab.memory.const_data_ptr());
    const bool inside = !output.is_mps() && address >= start &&
                        address < start + slab.memory.nbytes() / slab.memory.size(0);
    if (inside || output.is_alias_of(slab.memory)) names.push_back(name);
  }
  return names;
}

}  // namespace guardbit::harness
