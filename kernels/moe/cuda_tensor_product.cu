// The expert product on tensor cores: 16-bit operands, f32 sums.
//
// A block gathers its rows and its expert's weights, 64 of the depth at a time, into a ring of
// stages in shared memory. Each warpgroup (four warps) multiplies 64 rows by all of the block's
// columns: by wgmma in the tuned kernels on Hopper, and otherwise by ldmatrix and mma from the same
// layout.
#include "kernels/cuda/wgmma.cuh"
#include "kernels/moe/cuda_tile.cuh"

namespace guardbit::cuda {
namespace {

constexpr int kDepth = 64;
constexpr int kLineBytes = 2 * kDepth;
constexpr int kGroupThreads = 4 * kWarpSize;

template <int kRowCount, int kColumnCount, int kStageCount, int kOverlapCount>
struct Shape {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kStages = kStageCount;
  /// 1 if a step's wgmma may run on into the next step, which holds a stage back from being filled.
  static constexpr int kOverlap = kOverlapCount;
  static constexpr int kAhead = kStages - 1 - kOverlap;
  static constexpr int kThreads = kRows / 64 * kGroupThreads;
  static constexpr int kStageBytes = (kRows + kColumns) * kLineBytes;
  static constexpr int kBytes = kStages * kStageBytes;
  /// Eight threads copy a line, so the block copies this many at once.
  static constexpr int kLinesAtOnce = kThreads / 8;
};

using Small = Shape<kShortTile, 64, 4, 0>;
/// Few rows and a long depth are bound by memory, and want more of the weights in flight.
using Deep = Shape<kShortTile, 64, 6, 0>;
using Medium = Shape<kTallTile, 128, 3, 0>;
using Large = Shape<kTallTile, 256, 4, 1>;
static_assert(Medium::kBytes == kTallTileBytes);

/// Where the `chunk`-th 16 bytes of a line lie: PTX's 128-byte swizzle, free of bank conflicts.
GUARDBIT_DEVICE int swizzled(int line, int chunk) {
  return line * kLineBytes + (chunk ^ (line % 8)) * 16;
}

/// wgmma's descriptor of lines in that layout.
GUARDBIT_DEVICE uint64_t describe(const char* lines) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightLines = uint64_t{8 * kLineBytes / 16} << 32;
  return kSwizzle128 | kEightLines | (shared_address(lines) & 0x3FFFF) / 16;
}

/// One thread's share of the copies into a stage.
template <class T, class S>
class Loader {
 public:
  GUARDBIT_DEVICE Loader(const ExpertProduct& p, const Tile& tile)
      : rows_left_(tile.rows - line()),
        columns_left_(smaller<int64_t>(p.columns - tile.first_column, S::kColumns) - line()),
        depth_left_(p.depth - 8 * chunk()),
        weight_step_(S::kLinesAtOnce * p.weight_stride) {
    GUARDBIT_UNROLL
    for (int i = 0; i < kRowCopies; ++i) {
      const int pair = tile.pairs[smaller(line() + i * S::kLinesAtOnce, tile.rows - 1)];
      rows_[i] = static_cast<const T*>(p.rows) + pair / p.pairs_per_row * p.row_stride;
    }
    weights_ = static_cast<const T*>(p.weights) + tile.expert * p.expert_stride +
               (tile.first_column + line()) * p.weight_stride;
  }

  /// Starts the copies for the depth from `k` on. What lies outside an operand becomes 0.
  GUARDBIT_DEVICE void start(char* stage, int64_t k) const {
    const bool in_depth = k < depth_left_;
    const int64_t at = k + 8 * chunk();
    char* target = stage + swizzled(line(), chunk());
    GUARDBIT_UNROLL
    for (int i = 0; i < S::kColumns / S::kLinesAtOnce; ++i) {
      copy16_async(target + (S::kRows + i * S::kLinesAtOnce) * kLineBytes,
                   weights_ + at + i * weight_step_,
                   in_depth && i * S::kLinesAtOnce < columns_left_);
    }
    GUARDBIT_UNROLL
    for (int i = 0; i < kRowCopies; ++i) {
      copy16_async(target + i * S::kLinesAtOnce * kLineBytes, rows_[i] + at,
                   in_depth && i * S::kLinesAtOnce < rows_left_);
    }
  }

 private:
  static constexpr int kRowCopies = S::kRows / S::kLinesAtOnce;
  static GUARDBIT_DEVICE int line() { return thread_id() / 8; }
  static GUARDBIT_DEVICE int chunk() { return thread_id() % 8; }

  int rows_left_, columns_left_;
  int64_t depth_left_, weight_step_;
  const T* rows_[kRowCopies];
  const T* weights_;
};

/// Starts to add a stage to the sums of warpgroup `group`.
template <class T, class S>
GUARDBIT_DEVICE void multiply_by_wgmma(const char* stage, int group,
                                       float (&sums)[S::kColumns / 8][4]) {
  const uint64_t rows = describe(stage + group * 64 * kLineBytes);
  const uint64_t weights = describe(stage + S::kRows * kLineBytes);
  begin_wgmma();
  GUARDBIT_UNROLL
  for (int chunk = 0; chunk < 8; chunk += 2) wgmma<T>(sums, rows + chunk, weights + chunk);
  commit_wgmma();
}

/// Adds a stage to the sums of this warp's 16 rows.
template <class T, class S>
GUARDBIT_DEVICE void multiply_by_mma(const char* stage, float (&sums)[S::kColumns / 8][4]) {
  const int lane = lane_id();
  GUARDBIT_NO_UNROLL
  for (int chunk = 0; chunk < 8; chunk += 2) {
    const Vec16 a = load_matrices(stage + swizzled(16 * warp_id() + lane % 16, chunk + lane / 16));
    const char* weights =
        stage + swizzled(S::kRows + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
    GUARDBIT_UNROLL
    for (int j = 0; j < S::kColumns / 8; j += 2) {
      const Vec16 b = load_matrices(weights + 8 * j * kLineBytes);
      multiply_fragments<T>(sums[j], a, b.word[0], b.word[1]);
      multiply_fragments<T>(sums[j + 1], a, b.word[2], b.word[3]);
    }
  }
}

/// Both instructions leave lane 4g + q with columns 2q and 2q + 1 of every 8, in rows g and g + 8.
template <class S>
GUARDBIT_DEVICE void write_sums(const ExpertProduct& p, const Tile& tile,
                                const float (&sums)[S::kColumns / 8][4]) {
  const int64_t first_column = tile.first_column + lane_id() % 4 * 2;
  const int columns_left = smaller<int64_t>(p.columns - first_column, S::kColumns);
  GUARDBIT_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int row = 16 * warp_id() + 8 * half + lane_id() / 4;
    if (row >= tile.rows) continue;
    const int pair = tile.pairs[row];
    const float unscale = p.unscale == nullptr ? 1 : p.unscale[pair / p.pairs_per_row];
    float* out = p.out + pair * p.columns + first_column;
    GUARDBIT_UNROLL
    for (int j = 0; j < S::kColumns / 8; ++j) {
      const Float2 two{sums[j][2 * half] * unscale, sums[j][2 * half + 1] * unscale};
      if (p.columns % 2 == 0) {
        if (8 * j < columns_left) *reinterpret_cast<Float2*>(out + 8 * j) = two;
      } else {
        if (8 * j < columns_left) out[8 * j] = two.x;
        if (8 * j + 1 < columns_left) out[8 * j + 1] = two.y;
      }
    }
  }
}

template <class T, class S, bool kTuned>
__global__ void __launch_bounds__(S::kThreads) tensor_product(const ExpertProduct p) {
  const Tile tile = find_tile(p, S::kColumns);
  if (tile.rows == 0) return;
  if (tile.expert < 0) return fill_tile<S::kThreads, S::kColumns>(p, tile);

  constexpr int kAhead = S::kAhead;
  const int steps = ceil_div(p.depth, kDepth);
  const Loader<T, S> loader(p, tile);
  const auto stage = [](int step) {
    return shared_memory<char>() + static_cast<uint32_t>(step) % S::kStages * S::kStageBytes;
  };
  const auto fetch = [&](int step) {
    if (step < steps) loader.start(stage(step), int64_t{step} * kDepth);
    commit_copies();
  };
  GUARDBIT_NO_UNROLL
  for (int step = 0; step < kAhead; ++step) fetch(step);

  // The shuffle shows the compiler that a whole warp takes the same branch below.
  const int group = shuffle(thread_id() / kGroupThreads, 0);
  float sums[S::kColumns / 8][4] = {};
  GUARDBIT_NO_UNROLL
  for (int step = 0; step < steps; ++step) {
    wait_copies<kAhead - 1>();
    if (kTuned) publish_to_wgmma();
    sync_block();  // This step's stage is full, and the one that is filled next is free.
    if (kTuned && has_wgmma()) {
      if (64 * group < tile.rows) multiply_by_wgmma<T, S>(stage(step), group, sums);
      fetch(step + kAhead);
      wait_wgmma<S::kOverlap>(sums);
    } else {
      fetch(step + kAhead);
      if (16 * warp_id() < tile.rows) multiply_by_mma<T, S>(stage(step), sums);
    }
  }
  if (kTuned) wait_wgmma<0>(sums);
  write_sums<S>(p, tile, sums);
}

template <class S, bool kTuned>
void launch_shape(const Queue& queue, DType dtype, const ExpertProduct& product) {
  const Grid grid{product.groups.tiles * ceil_div(product.columns, S::kColumns), S::kThreads,
                  S::kBytes};
  launch("expert product",
         dtype == DType::kF16 ? tensor_product<F16, S, kTuned> : tensor_product<Bf16, S, kTuned>,
         grid, queue, product);
}

template <bool kTuned>
void launch_best_shape(const Queue& queue, DType dtype, const ExpertProduct& product) {
  if (product.groups.tile_rows == kShortTile) {
    if constexpr (kTuned) {
      if (queue.shared_bytes >= Deep::kBytes && product.depth > 16 * kDepth)
        return launch_shape<Deep, kTuned>(queue, dtype, product);
    }
    return launch_shape<Small, kTuned>(queue, dtype, product);
  }
  const bool wide = queue.shared_bytes >= Large::kBytes && product.columns > Medium::kColumns;
  if (wide) return launch_shape<Large, kTuned>(queue, dtype, product);
  launch_shape<Medium, kTuned>(queue, dtype, product);
}

}  // namespace

void launch_tensor_product(const Queue& queue, DType dtype, const ExpertProduct& product) {
  (queue.is_tuned ? launch_best_shape<true> : launch_best_shape<false>)(queue, dtype, product);
}

}  // namespace guardbit::cuda
