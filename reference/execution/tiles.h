// Running a formula on a few rows at a time, so that its intermediates stay small.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "reference/evaluator.h"

namespace guardbit::reference {

/// A formula's results. A list in braces would copy each.
template <typename... Arrays>
std::vector<Array> results(Arrays... arrays) {
  std::vector<Array> all;
  (all.push_back(std::move(arrays)), ...);
  return all;
}

struct Tiling {
  int64_t rows;
  int64_t step;  ///< Rows in a tile.
  /// Whether row i makes position i of the results' last axis, and not of their first.
  bool last_axis = false;
  /// Whether tiles may run at the same time, each with its own memory.
  bool parallel = true;
};

/// The results for rows `first` to before `last`, computed under the evaluator that is passed.
using TileFormula = std::function<std::vector<Array>(Evaluator&, int64_t first, int64_t last)>;

/// What formula(evaluator, 0, rows) would give and record.
std::vector<Array> in_tiles(Evaluator& evaluator, const Tiling& tiling, const TileFormula& formula);

/// The rows of x from `first` to before `last`, for use under another evaluator.
Array rows_for(Evaluator& evaluator, const Array& x, int64_t first, int64_t last);

}  // namespace guardbit::reference
