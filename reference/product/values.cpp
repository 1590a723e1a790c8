#include "reference/product/values-inl.h"

namespace guardbit::reference {

void add_values(const double* panels, const double* lines, const simd::Extent& extent,
                double* sums) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return add_values_avx2(panels, lines, extent, sums);
#endif
  add_with_eigen(panels, lines, extent, sums);
}

}  // namespace guardbit::reference
