// Hopper's warpgroup matrix instruction, which only the sm_90a target has. Like primitives.cuh,
// this header is replaced when the kernels run on a CPU.
#pragma once

#include "kernels/cuda/primitives.cuh"

namespace guardbit::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
GUARDBIT_DEVICE constexpr bool has_wgmma() { return true; }
#define GUARDBIT_ON_HOPPER(...) asm volatile(__VA_ARGS__)
#else
GUARDBIT_DEVICE constexpr bool has_wgmma() { return false; }
#define GUARDBIT_ON_HOPPER(...)
#endif

/// Lets wgmma see this thread's writes to shared memory, once a barrier has followed.
GUARDBIT_DEVICE void publish_to_wgmma() {
  GUARDBIT_ON_HOPPER("fence.proxy.async.shared::cta;" :: : "memory");
}

/// Opens a group of wgmma calls.
GUARDBIT_DEVICE void begin_wgmma() {
  GUARDBIT_ON_HOPPER("wgmma.fence.sync.aligned;" :: : "memory");
}

/// Closes a group of wgmma calls.
GUARDBIT_DEVICE void commit_wgmma() {
  GUARDBIT_ON_HOPPER("wgmma.commit_group.sync.aligned;" :: : "memory");
}

/// Waits for all but the latest `kPending` groups, and keeps the compiler from reading `d` sooner.
template <int kPending, int kTiles>
GUARDBIT_DEVICE void wait_wgmma(float (&d)[kTiles][4]) {
  GUARDBIT_ON_HOPPER("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  if constexpr (kPending == 0) {
    GUARDBIT_UNROLL
    for (auto& tile : d) {
      GUARDBIT_ON_HOPPER("" : "+f"(tile[0]), "+f"(tile[1]), "+f"(tile[2]), "+f"(tile[3])::"memory");
    }
  }
}

// The instruction names each accumulator register.
// clang-format off
#define GUARDBIT_D1(i) "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
#define GUARDBIT_D4(i) GUARDBIT_D1(i), GUARDBIT_D1(i + 1), GUARDBIT_D1(i + 2), GUARDBIT_D1(i + 3)
#define GUARDBIT_D8(i) GUARDBIT_D4(i), GUARDBIT_D4(i + 4)
#define GUARDBIT_R0_31 \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24," \
  "%25,%26,%27,%28,%29,%30,%31"
#define GUARDBIT_R32_63 \
  "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53," \
  "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define GUARDBIT_R64_127 \
  "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85," \
  "%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106," \
  "%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124," \
  "%125,%126,%127"
#define GUARDBIT_WGMMA(n, type, registers, descriptors, ...)                                  \
  GUARDBIT_ON_HOPPER("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type          \
                     " {" registers "}, " descriptors ", 1, 1, 1, 0, 0;"                      \
                     : __VA_ARGS__ : "l"(a), "l"(b) : "memory")
#define GUARDBIT_WGMMA_ANY_WIDTH(type)                                                        \
  if constexpr (kTiles == 8) {                                                                \
    GUARDBIT_WGMMA(64, type, GUARDBIT_R0_31, "%32, %33", GUARDBIT_D8(0));                     \
  } else if constexpr (kTiles == 16) {                                                        \
    GUARDBIT_WGMMA(128, type, GUARDBIT_R0_31 "," GUARDBIT_R32_63, "%64, %65",                 \
                   GUARDBIT_D8(0), GUARDBIT_D8(8));                                           \
  } else {                                                                                    \
    GUARDBIT_WGMMA(256, type, GUARDBIT_R0_31 "," GUARDBIT_R32_63 "," GUARDBIT_R64_127,        \
                   "%128, %129", GUARDBIT_D8(0), GUARDBIT_D8(8), GUARDBIT_D8(16),             \
                   GUARDBIT_D8(24));                                                          \
  }
// clang-format on

/// Starts PTX's wgmma.m64nNk16, N = 8 kTiles: d += a b, with `a` and `b` matrix descriptors.
template <class T, int kTiles>
GUARDBIT_DEVICE void wgmma(float (&d)[kTiles][4], uint64_t a, uint64_t b) {
  static_assert(kTiles == 8 || kTiles == 16 || kTiles == 32);
  if constexpr (std::is_same_v<T, F16>) {
    GUARDBIT_WGMMA_ANY_WIDTH("f16")
  } else {
    GUARDBIT_WGMMA_ANY_WIDTH("bf16")
  }
}

}  // namespace guardbit::cuda
