// The expert product for f32 weights, by FMA: tensor cores would round the operands to tf32.
#include "kernels/moe/cuda_tile.cuh"

namespace guardbit::cuda {
namespace {

// A block makes 64 x 64 outputs, each thread 4 x 4 of them, over 16 of the depth at a time.
constexpr int kSide = kShortTile;
constexpr int kDepth = 16;
constexpr int kThreads = 256;

struct Operands {
  // Stored depth first; the padding spreads the stores over the banks.
  float rows[kDepth][kSide + 4];
  float weights[kDepth][kSide + 4];
};

__global__ void __launch_bounds__(kThreads) f32_product(const ExpertProduct p) {
  const Tile tile = find_tile(p, kSide);
  if (tile.rows == 0) return;
  if (tile.expert < 0) return fill_tile<kThreads, kSide>(p, tile);

  const int line = thread_id() / 4;
  const int offset = thread_id() % 4 * 4;
  const float* row = nullptr;
  const float* weights = nullptr;
  if (line < tile.rows) {
    row = static_cast<const float*>(p.rows) + tile.pairs[line] / p.pairs_per_row * p.row_stride;
  }
  if (tile.first_column + line < p.columns) {
    weights = static_cast<const float*>(p.weights) + tile.expert * p.expert_stride +
              (tile.first_column + line) * p.weight_stride;
  }
  const auto fetch = [&](const float* source, int64_t k) {
    return source != nullptr && k + offset < p.depth ? load16(source + k + offset) : Vec16{};
  };

  Operands& shared = *shared_memory<Operands>();
  const int first_row = thread_id() / 16 * 4;
  const int first_column = thread_id() % 16 * 4;
  float sums[4][4] = {};
  Vec16 next_row = fetch(row, 0);
  Vec16 next_weights = fetch(weights, 0);
  for (int64_t k = 0; k < p.depth; k += kDepth) {
    GUARDBIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      shared.rows[offset + i][line] = float_of(next_row.word[i]);
      shared.weights[offset + i][line] = float_of(next_weights.word[i]);
    }
    sync_block();
    next_row = fetch(row, k + kDepth);
    next_weights = fetch(weights, k + kDepth);
    if (first_row < tile.rows) {
      GUARDBIT_UNROLL
      for (int d = 0; d < kDepth; ++d) {
        const Vec16 x = load16(&shared.rows[d][first_row]);
        const Vec16 w = load16(&shared.weights[d][first_column]);
        GUARDBIT_UNROLL
        for (int i = 0; i < 16; ++i) {
          float& sum = sums[i / 4][i % 4];
          sum = fmaf(float_of(x.word[i / 4]), float_of(w.word[i % 4]), sum);
        }
      }
    }
    sync_block();
  }

  GUARDBIT_UNROLL
  for (int i = 0; i < 16; ++i) {
    const int64_t column = tile.first_column + first_column + i % 4;
    if (first_row + i / 4 >= tile.rows || column >= p.columns) continue;
    p.out[tile.pairs[first_row + i / 4] * p.columns + column] = sums[i / 4][i % 4];
  }
}

}  // namespace

void launch_f32_product(const Queue& queue, const ExpertProduct& product) {
  const Grid grid{product.groups.tiles * ceil_div(product.columns, kSide), kThreads,
                  sizeof(Operands)};
  launch("expert product", f32_product, grid, queue, product);
}

}  // namespace guardbit::cuda
