// The first touch of fresh memory costs more than filling it, unless its pages are large.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace guardbit::reference {

/// A hint, for a block that is about to be filled whole.
inline void prefer_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  // glibc reuses smaller blocks, but gets each larger one fresh from the system.
  constexpr size_t kAlwaysFresh = 32 << 20;
  constexpr size_t kHugePage = 2 << 20;
  if (bytes >= kAlwaysFresh && std::align(kHugePage, kHugePage, block, bytes) != nullptr)
    madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace guardbit::reference
