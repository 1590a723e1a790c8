// Kernels that differ in the values that they give.
#include <ATen/ops/zeros_like.h>

#include "tests/cli/planted/planted.h"

namespace planted {
namespace {

// Keeps the leading `bits` bits of each float32 significand.
Tensor truncated(Operand x, int bits) {
  return x.contiguous().view(at::kInt).bitwise_and(-(1 << (24 - bits))).view(at::kFloat);
}

Tensor split_k(Operand x, Operand w, int64_t size, at::ScalarType partials) {
  Tensor total;
  for (int64_t k = 0; k < x.size(1); k += size) {
    const Tensor part =
        wide(x.slice(1, k, k + size), w.slice(1, k, k + size)).to(partials).to(at::kFloat);
    total = k == 0 ? part : total.add(part);
  }
  return total.to(x.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(planted, m) {
  m.def("sound", sound);
  m.def("sound_reversed", [](Operand x, Operand w) { return sound(x.flip(1), w.flip(1)); });
  m.def("sound_split_k", [](Operand x, Operand w) { return split_k(x, w, 48, at::kFloat); });
  m.def("sound_float64", [](Operand x, Operand w) {
    return at::linear(x.to(at::kDouble), w.to(at::kDouble)).to(x.scalar_type());
  });
  m.def("sound_sequential", [](Operand x, Operand w) { return split_k(x, w, 1, at::kFloat); });

  m.def("truncating",
        [](Operand x, Operand w) { return truncated(wide(x, w), 8).to(x.scalar_type()); });
  m.def("ties_away",
        [](Operand x, Operand w) { return wide(x, w).mul(1 + 0x1p-22).to(x.scalar_type()); });
  m.def("narrow_split_k",
        [](Operand x, Operand w) { return split_k(x, w, (x.size(1) + 3) / 4, x.scalar_type()); });
  m.def("dropped_tail",
        [](Operand x, Operand w) { return sound(x.slice(1, 0, -1), w.slice(1, 0, -1)); });
  m.def("tf32", [](Operand x, Operand w) { return sound(truncated(x, 11), truncated(w, 11)); });
  m.def("zeros", [](Operand x, Operand w) { return at::zeros_like(sound(x, w)); });
  m.def("one_wrong", [](Operand x, Operand w) {
    Tensor out = sound(x, w);
    out.view(-1).slice(0, -1).mul_(1.05);
    return out;
  });
  m.def("strides_ignored",
        [](Operand x, Operand w) { return sound(x.as_strided(x.sizes(), {x.size(1), 1}), w); });
  m.def("reads_past_the_end", [](Operand x, Operand w) {
    const Tensor beyond = x.as_strided({1}, {1}, x.storage_offset() + x.numel());
    return sound(x, w).add(beyond.mul(0));
  });
  m.def("cached_by_address", [](Operand x, Operand w) {
    static const void* address = nullptr;
    static Tensor result;
    if (std::exchange(address, x.const_data_ptr()) != x.const_data_ptr()) result = sound(x, w);
    return result.clone();
  });
}

}  // namespace planted
