// Stands in for kernels/cuda/wgmma.cuh, where each function is described.
#pragma once

#include "kernels/cuda/primitives.cuh"

namespace guardbit::cuda {

inline bool has_wgmma() { return simt::machine().capability == 90; }

// There is one view of memory here, so a missing fence cannot show.
inline void publish_to_wgmma() {}
inline void begin_wgmma() {}

inline void commit_wgmma() { simt::commit_async(simt::Async::kMatrix); }

template <int kPending, int kTiles>
void wait_wgmma(float (& /*d*/)[kTiles][4]) {
  simt::wait_async(simt::Async::kMatrix, kPending);
}

template <class T, int kTiles>
void wgmma(float (&d)[kTiles][4], uint64_t a, uint64_t b) {
  simt::start_async(simt::Async::kMatrix, [&d, a, b] {
    simt::wgmma(kFormat<T>, 8 * kTiles, thread_id(), reinterpret_cast<float*>(d), a, b);
  });
}

}  // namespace guardbit::cuda
