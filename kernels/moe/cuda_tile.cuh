// How the blocks of an expert product divide the work.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/moe/cuda.h"

namespace guardbit::cuda {

inline constexpr int kWithoutExpert = -1;
inline constexpr int kInvalidExpert = -2;

/// The tile heights of the products. The tall one needs more shared memory than some GPUs have.
inline constexpr int kShortTile = 64;
inline constexpr int kTallTile = 128;
inline constexpr int kTallTileBytes = 96 << 10;

GUARDBIT_DEVICE int64_t expert_id(const ExpertIds& ids, int64_t pair) {
  return ids.is_int64 ? static_cast<const int64_t*>(ids.data)[pair]
                      : static_cast<const int32_t*>(ids.data)[pair];
}

/// One block's part of the output.
struct Tile {
  int expert;
  /// The pairs that are its rows.
  const int* pairs;
  /// 0 if the block has nothing to do.
  int rows;
  int64_t first_column;
};

/// Neighbouring blocks go down a band before they go across it, so that its weights are read from
/// memory once while its rows stay in L2.
GUARDBIT_DEVICE Tile find_tile(const ExpertProduct& p, int tile_columns) {
  const int column_tiles = ceil_div(p.columns, tile_columns);
  const int block = block_id();
  const Band band = p.groups.bands[block / column_tiles];
  if (band.pairs == 0) return {};
  const int height = ceil_div(band.pairs, p.groups.tile_rows);
  const int in_band = block - band.first_tile * column_tiles;
  const int first = in_band % height * p.groups.tile_rows;
  return {band.expert, p.groups.order + band.first + first,
          smaller(band.pairs - first, p.groups.tile_rows),
          int64_t{in_band / height} * tile_columns};
}

/// Writes a tile whose pairs have no valid expert.
template <int kThreads, int kColumns>
GUARDBIT_DEVICE void fill_tile(const ExpertProduct& p, const Tile& tile) {
  const float value = tile.expert == kWithoutExpert ? 0 : NAN;
  for (int i = thread_id(); i < tile.rows * kColumns; i += kThreads) {
    const int64_t column = tile.first_column + i % kColumns;
    if (column < p.columns) p.out[tile.pairs[i / kColumns] * p.columns + column] = value;
  }
}

}  // namespace guardbit::cuda
