// Eigen chooses its vector code as it is compiled, so this is compiled once for each choice.
#pragma once

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "reference/product/values.h"

namespace guardbit::reference {

static inline void add_with_eigen(const double* panels, const double* lines,
                                  const simd::Extent& extent, double* sums) {
  using Eigen::MatrixXd;
  using simd::kPanel;
  const auto [rows, columns, terms] = extent;
  // Columns that are a large power of two apart would share their sets in the cache.
  MatrixXd padded(rows % 64 == 0 ? rows + 8 : rows, terms);
  auto a = padded.topRows(rows);
  for (int64_t first = 0; first < rows; first += kPanel) {
    const int64_t count = rows - first < kPanel ? rows - first : kPanel;
    a.middleRows(first, count) =
        MatrixXd::Map(panels + first * terms, kPanel, terms).topRows(count);
  }
  MatrixXd::Map(sums, rows, columns).noalias() += a * MatrixXd::Map(lines, terms, columns);
}

}  // namespace guardbit::reference
