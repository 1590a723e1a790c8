#include "reference/execution/tiles.h"

#include <algorithm>
#include <mutex>

#include "reference/execution/parallel.h"

namespace guardbit::reference {
namespace {

// Copies a tile's result into the whole, which the first tile to arrive makes.
void place(const Array& tile, const Tiling& tiling, int64_t first, Evaluator& evaluator,
           Array& whole) {
  if (whole.shape.empty()) {
    Shape shape = tile.shape;
    (tiling.last_axis ? shape.back() : shape.front()) = tiling.rows;
    whole = Array(&evaluator, shape);
    whole.distinct = tile.distinct;
  }
  if (tiling.last_axis) {
    for (int64_t i = 0; i < tile.lines(); ++i)
      std::ranges::copy(tile.line(i), whole.line(i).begin() + first);
    return;
  }
  const int64_t start = first * (whole.size() / tiling.rows);
  std::ranges::copy(tile.data, whole.data.begin() + start);
  for (const auto& [index, choices] : tile.open_choices)
    whole.open_choices[start + index] = choices;
}

// Every tile records the same intermediates in the same order. The extremes of each row stand for
// it.
void record_joined(const std::vector<std::vector<Intermediate>>& tiles, Evaluator& evaluator) {
  for (size_t step = 0; step < tiles[0].size(); ++step) {
    Array extremes;
    for (const std::vector<Intermediate>& tile : tiles) {
      const Intermediate& part = tile.at(step);
      for (const double largest : part.largest)
        extremes.data.insert(extremes.data.end(), {{largest}, {std::min(largest, part.smallest)}});
    }
    extremes.shape = {extremes.size() / 2, 2};
    evaluator.record(tiles[0][step].name, extremes);
  }
}

}  // namespace

std::vector<Array> in_tiles(Evaluator& evaluator, const Tiling& tiling,
                            const TileFormula& formula) {
  if (tiling.rows <= tiling.step) return formula(evaluator, 0, tiling.rows);
  const int64_t count = divide_up(tiling.rows, tiling.step);
  std::vector<Array> joined;
  std::vector<std::vector<Intermediate>> recorded(count);
  std::mutex mutex;
  // Tiles are cut to take a few milliseconds or more.
  parallel_for(count, tiling.parallel ? count * 1'000'000 : 0, [&](int64_t n) {
    const int64_t first = n * tiling.step;
    Evaluator own(evaluator.contract(), evaluator.witness());
    const std::vector<Array> parts =
        formula(own, first, std::min(tiling.rows, first + tiling.step));
    recorded[n] = own.intermediates();

    const std::lock_guard lock(mutex);
    evaluator.work += own.work;
    joined.resize(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) place(parts[i], tiling, first, evaluator, joined[i]);
  });
  record_joined(recorded, evaluator);
  return joined;
}

Array rows_for(Evaluator& evaluator, const Array& x, int64_t first, int64_t last) {
  Array rows = slice(x, 0, first, last);
  rows.evaluator = &evaluator;
  return rows;
}

}  // namespace guardbit::reference
