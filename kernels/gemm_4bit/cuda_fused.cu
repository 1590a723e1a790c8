// gemm_4bit without a decoded copy of the weight.
//
// Blocks stay resident and take tiles of weight rows in turn, the warps of a block splitting the
// depth. Lane 4g + q streams runs of 32 codes from rows g and g + 8, and always has its next loads
// in flight while it multiplies. A sum does not care in which order it takes the depth, so each run
// serves as it lies for eight of mma's A fragments, with the same 32 places of `a` as B.
#include "kernels/gemm_4bit/cuda_scale.cuh"
#include "kernels/gemm_4bit/cuda_sums.cuh"

namespace guardbit::cuda {
namespace {

using namespace fused;

constexpr int kTilesAhead = 2;

/// How a block is laid out. Each lane holds kRowTiles x kRuns x 2 runs at a time.
template <int kWarpCount, int kRowTileCount, int kBatchTileCount, int kRunCount, int kResident,
          bool kPrefetching = true>
struct Shape {
  static constexpr int kWarps = kWarpCount;
  static constexpr int kRowTiles = kRowTileCount;
  static constexpr int kBatchTiles = kBatchTileCount;
  static constexpr int kRuns = kRunCount;
  static constexpr int kBlocksPerSm = kResident;
  static constexpr bool kPrefetches = kPrefetching;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRows = 16 * kRowTiles;
  static constexpr int kBatch = 8 * kBatchTiles;
  static constexpr int kRunsAtOnce = kWarps * kRuns * 4;
  static constexpr int kSumBytes = kWarps * kRows * kBatch * sizeof(float);
};

using UpTo8 = Shape<16, 1, 1, 2, 1>;
using UpTo16 = Shape<8, 2, 2, 1, 2>;
using UpTo32 = Shape<8, 2, 4, 1, 1>;
using ForF32 = Shape<8, 1, 1, 1, 2>;
using TunedUpTo8 = Shape<8, 1, 1, 2, 2, false>;
using TunedUpTo16 = Shape<8, 2, 2, 1, 2, false>;
using TunedUpTo32 = Shape<8, 2, 4, 1, 2, false>;
/// With rounded codes. Their loop is short enough to wait for memory, so it prefetches.
using UpTo2 = Shape<8, 1, 1, 2, 2>;
constexpr int kMostRowsForRoundedCodes = 2;

/// The runs that a lane holds at one time.
template <class S>
struct Slice {
  Vec16 codes[S::kRuns][2 * S::kRowTiles];
  StoredScale scales[S::kRuns][2 * S::kRowTiles];
};

/// Which of a row's runs is this lane's `run`-th, in the step that starts at run `step`.
template <class S>
GUARDBIT_DEVICE uint32_t run_index(uint32_t step, int run) {
  return step + (warp_id() * S::kRuns + run) * 4 + lane_id() % 4;
}

/// Past the weight's edge it loads the last row or run again, which nothing then uses.
template <class S>
GUARDBIT_DEVICE Slice<S> load_slice(const Args& args, uint32_t first_row, uint32_t step) {
  const PackedWeight& w = args.weight;
  Slice<S> slice;
  GUARDBIT_UNROLL
  for (int i = 0; i < 2 * S::kRowTiles; ++i) {
    const uint32_t row = smaller(first_row + 8 * i + lane_id() / 4, args.rows - 1);
    GUARDBIT_UNROLL
    for (int run = 0; run < S::kRuns; ++run) {
      const uint32_t at = row * args.row_runs + smaller(run_index<S>(step, run), args.row_runs - 1);
      slice.codes[run][i] = load16_once(reinterpret_cast<const Vec16*>(w.codes) + at);
      slice.scales[run][i] = load_scale(w, at >> (w.block_shift - kRunShift));
    }
  }
  return slice;
}

/// Asks L2 for a later tile: registers alone cannot keep enough bytes in flight.
template <class S>
GUARDBIT_DEVICE void prefetch_tile(const Args& args, uint32_t first_row) {
  constexpr uint32_t kMostRuns = 8192;
  if (!S::kPrefetches || thread_id() != S::kThreads - 1 || first_row >= args.rows) return;
  const PackedWeight& w = args.weight;
  const uint32_t first = first_row * args.row_runs;
  const uint32_t runs =
      smaller(smaller(args.rows - first_row, S::kRows) * args.row_runs, kMostRuns);
  prefetch(reinterpret_cast<const Vec16*>(w.codes) + first, runs * sizeof(Vec16));
  const int shift = w.block_shift - kRunShift;
  if (w.absmax_8bit == nullptr) {
    prefetch(w.absmax + (first >> shift), (runs >> shift) * sizeof(float));
  } else {
    prefetch(w.absmax_8bit + (first >> shift), runs >> shift);
  }
}

template <class Sums, class S>
GUARDBIT_DEVICE void fill_table(const PackedWeight& w, char* table) {
  GUARDBIT_UNROLL
  for (int round = 0; round < kTableBytes / 16 / S::kThreads; ++round) {
    const uint32_t at = (round * S::kThreads + thread_id()) * 16;
    store16(table + at,
            Sums::table_entries(w.table[at / kEntryBytes / 16], w.table[at / kEntryBytes % 16]));
  }
}

/// Adds up the warps' sums and the bias, and rounds once.
template <class T, class S, class Sums>
GUARDBIT_DEVICE void finish_tile(const Args& args, const Sums& sums, float* of_warps,
                                 int64_t first_row) {
  constexpr int kTile = S::kRows * S::kBatch;
  sync_block();  // The last tile's sums have been read.
  sums.write(of_warps + warp_id() * kTile);
  sync_block();
  GUARDBIT_NO_UNROLL
  for (int i = thread_id(); i < S::kRows * args.batch; i += S::kThreads) {
    const int64_t row = first_row + i % S::kRows;
    if (row >= args.weight.rows) continue;
    float sum = 0;
    GUARDBIT_UNROLL
    for (int warp = 0; warp < S::kWarps; ++warp) sum += of_warps[warp * kTile + i];
    if (args.bias != nullptr) sum += widen(static_cast<const T*>(args.bias)[row]);
    static_cast<T*>(args.out)[i / S::kRows * args.weight.rows + row] = narrow<T>(sum);
  }
}

template <class T, class S, class Sums>
__global__ void __launch_bounds__(S::kThreads, S::kBlocksPerSm)
    fused_gemm(const __grid_constant__ Args args) {
  const PackedWeight& w = args.weight;
  char* shared = shared_memory<char>();
  float* of_warps = reinterpret_cast<float*>(shared + kTableBytes);
  const char* a = static_cast<const char*>(args.a);

  if (args.staged) {
    char* copy = shared + kTableBytes + S::kSumBytes;
    const int row_bytes = w.depth * sizeof(T);
    for (int m = 0; m < args.batch; ++m) {
      GUARDBIT_NO_UNROLL
      for (int at = thread_id() * 16; at < row_bytes; at += S::kThreads * 16) {
        copy16_async(copy + m * args.a_stride + at, a + m * row_bytes + at, true);
      }
    }
    a = copy;
  }
  commit_copies();
  const uint32_t row_step = block_count() * S::kRows;
  uint32_t first_row = block_id() * S::kRows;
  Slice<S> next = load_slice<S>(args, first_row, 0);
  for (int ahead = args.row_runs > S::kRunsAtOnce ? 0 : 1; ahead < kTilesAhead; ++ahead) {
    prefetch_tile<S>(args, first_row + ahead * row_step);
  }
  fill_table<Sums, S>(w, shared);
  wait_copies<0>();
  sync_block();  // The table is complete.

  const uint32_t table = shared_address(shared) + Sums::own_copy();
  for (; first_row < args.rows; first_row += row_step) {
    prefetch_tile<S>(args, first_row + kTilesAhead * row_step);
    Sums sums;
    for (uint32_t step = 0; step < args.row_runs; step += S::kRunsAtOnce) {
      Runs<2 * S::kRowTiles> runs[S::kRuns];
      GUARDBIT_UNROLL
      for (int i = 0; i < S::kRuns * 2 * S::kRowTiles; ++i) {
        const int run = i % S::kRuns, row = i / S::kRuns;
        runs[run].codes[row] = next.codes[run][row];
        runs[run].scales[row] = decode_scale(w, next.scales[run][row]);
      }
      const bool last = step + S::kRunsAtOnce >= args.row_runs;
      next = load_slice<S>(args, last ? first_row + row_step : first_row,
                           last ? 0 : step + S::kRunsAtOnce);
      if (step + warp_id() * S::kRuns * 4 >= args.row_runs) continue;
      GUARDBIT_UNROLL
      for (int run = 0; run < S::kRuns; ++run) {
        const uint32_t at = run_index<S>(step, run);
        sums.add(args, runs[run], at < args.row_runs ? a + at * (kRun * sizeof(T)) : nullptr,
                 table);
      }
    }
    finish_tile<T, S>(args, sums, of_warps, first_row);
  }
}

template <class T, class S, class SumsOfWarp = Sums<T, S>>
void launch_shape(const Queue& queue, const FusedGemm& gemm) {
  const int64_t row_bytes = gemm.weight.depth * sizeof(T);
  const int64_t padded_bytes = row_bytes + 16;  // Shifts each row to other banks.
  const int fixed_bytes = kTableBytes + S::kSumBytes;
  const int64_t with_a = fixed_bytes + gemm.batch * padded_bytes;
  // A quarter is left to the L1 cache, through which the codes stream.
  const bool staged = with_a <= queue.shared_bytes * 3 / 4 / S::kBlocksPerSm;
  const Grid grid{
      smaller(ceil_div(gemm.weight.rows, S::kRows), queue.multiprocessors * S::kBlocksPerSm),
      S::kThreads, staged ? static_cast<int>(with_a) : fixed_bytes};
  launch("gemm_4bit", fused_gemm<T, S, SumsOfWarp>, grid, queue,
         Args{gemm, static_cast<uint32_t>(gemm.weight.rows),
              static_cast<uint32_t>(gemm.weight.depth / kRun), staged,
              staged ? padded_bytes : row_bytes});
}

}  // namespace

void launch_fused_gemm(const Queue& queue, DType dtype, const FusedGemm& gemm) {
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    if constexpr (std::is_same_v<T, float>) {
      launch_shape<T, ForF32>(queue, gemm);
    } else if (gemm.may_round_codes && gemm.batch <= kMostRowsForRoundedCodes) {
      launch_shape<T, UpTo2, SumsOfRoundedCodes<T, UpTo2>>(queue, gemm);
    } else if (gemm.batch <= UpTo8::kBatch) {
      (queue.is_tuned ? launch_shape<T, TunedUpTo8> : launch_shape<T, UpTo8>)(queue, gemm);
    } else if (gemm.batch <= UpTo16::kBatch) {
      (queue.is_tuned ? launch_shape<T, TunedUpTo16> : launch_shape<T, UpTo16>)(queue, gemm);
    } else {
      (queue.is_tuned ? launch_shape<T, TunedUpTo32> : launch_shape<T, UpTo32>)(queue, gemm);
    }
  });
}

}  // namespace guardbit::cuda
