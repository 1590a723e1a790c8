#if defined(__x86_64__)
// Under its own name, or the linker could keep these copies of Eigen's functions for every CPU.
#define Eigen EigenAvx2
#include "reference/product/values-inl.h"

namespace guardbit::reference {

void add_values_avx2(const double* panels, const double* lines, const simd::Extent& extent,
                     double* sums) {
  add_with_eigen(panels, lines, extent, sums);
}

}  // namespace guardbit::reference
#endif
