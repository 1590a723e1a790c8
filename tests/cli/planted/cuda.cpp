// Faults that only a GPU can have.
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/Sleep.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <c10/cuda/CUDAGuard.h>

#include "tests/cli/planted/planted.h"

namespace planted {

TORCH_LIBRARY_FRAGMENT(planted, m) {
  m.def("default_stream", [](Operand x, Operand w) {
    const c10::cuda::CUDAStreamGuard guard(c10::cuda::getDefaultCUDAStream());
    return sound(x, w);
  });
  m.def("unjoined_stream", [](Operand x, Operand w) {
    Tensor out = at::empty({x.size(0), w.size(0)}, x.options());
    static const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
    at::cuda::CUDAEvent inputs_ready;
    inputs_ready.record();
    inputs_ready.block(side);
    const c10::cuda::CUDAStreamGuard guard(side);
    at::cuda::sleep(1'000'000);
    return out.copy_(sound(x, w));
  });
  m.def("waits_for_stream", [](Operand x, Operand w) {
    c10::cuda::getCurrentCUDAStream().synchronize();
    return sound(x, w);
  });
  m.def("raw_device_sync", [](Operand x, Operand w) {
    C10_CUDA_CHECK(cudaDeviceSynchronize());
    return sound(x, w);
  });
  m.def("sticky_error", [](Operand x, Operand w) {
    if (x.size(0) == 1) x.index_select(0, at::full({1}, 1000, x.options().dtype(at::kLong)));
    return sound(x, w);
  });
}

}  // namespace planted
