// Preloaded with the emulated products, this makes any x86 CPU take the paths of AVX512-BF16, and
// with GUARDBIT_EMULATE_AMX those of AMX.
#include <ATen/native/CPUBlas.h>

#include <cstdlib>

#include "kernels/cpu_target.h"

bool guardbit::has_bf16_products() { return true; }

namespace at::native::cpublas {

bool could_pack(ScalarType /*dt_in*/) { return std::getenv("GUARDBIT_EMULATE_AMX") != nullptr; }

void brgemm_release(bool /*is_vnni*/) {}

// B holds the pairs of neighbours along K side by side.
// NOLINTNEXTLINE(readability-identifier-naming): they are ATen's.
void brgemm(int64_t M, int64_t N, int64_t K, int64_t ld_a, int64_t ld_b, int64_t ld_c, bool add_C,
            const BFloat16* A, const BFloat16* B, float* C, bool is_vnni) {
  if (!is_vnni || M < 1 || N < 1 || K % 32 != 0 || ld_a < K || ld_b < N || ld_c < N) std::abort();
  for (int64_t i = 0; i < M; ++i) {
    for (int64_t j = 0; j < N; ++j) {
      float sum = add_C ? C[i * ld_c + j] : 0;
      for (int64_t k = 0; k < K; ++k)
        sum += static_cast<float>(A[i * ld_a + k]) *
               static_cast<float>(B[(k / 2 * ld_b + j) * 2 + k % 2]);
      C[i * ld_c + j] = sum;
    }
  }
}

}  // namespace at::native::cpublas
