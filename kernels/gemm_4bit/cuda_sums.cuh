// How a warp of the fused gemm_4bit decodes its runs of codes and sums their products. S is the
// shape of its block, from cuda_fused.cu.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/gemm_4bit/cuda.h"

namespace guardbit::cuda::fused {

inline constexpr int kRunShift = 5;
inline constexpr int kRun = 1 << kRunShift;

// One look-up decodes both codes of a byte. Each lane of a half-warp has its own copy of the table,
// in its own two banks, so no look-up waits for another.
inline constexpr int kTableCopies = 16;
inline constexpr int kEntryBytes = kTableCopies * sizeof(Float2);
inline constexpr int kTableBytes = 256 * kEntryBytes;

// Places are counted in runs, which keeps them within 32 bits.
struct Args : FusedGemm {
  uint32_t rows, row_runs;
  /// Whether `a` is first copied to shared memory, with this many bytes from row to row.
  bool staged;
  int64_t a_stride;
};

/// One run from each of a lane's rows.
template <int kCount>
struct Runs {
  Vec16 codes[kCount];
  float scales[kCount];
};

/// A table of pairs in f32.
struct ExactTable {
  static GUARDBIT_DEVICE Vec16 table_entries(float even, float odd) {
    return {{bits_of(even), bits_of(odd), bits_of(even), bits_of(odd)}};
  }
  static GUARDBIT_DEVICE uint32_t own_copy() { return lane_id() % kTableCopies * sizeof(Float2); }
};

/// The address of the entry for byte `byte` of `word`; `table` is that of this lane's copy.
GUARDBIT_DEVICE uint32_t entry(uint32_t table, uint32_t word, int byte) {
  return dot_bytes(word, uint32_t{kEntryBytes} << (8 * byte), table);
}

/// The two weights in that byte.
GUARDBIT_DEVICE Float2 decode(uint32_t table, uint32_t word, int byte, float scale) {
  const Float2 pair = load_shared<Float2>(entry(table, word, byte));
  return {pair.x * scale, pair.y * scale};
}

/// Adds one run of each of the lane's rows to the sums, on tensor cores. `a` points at the run's
/// place in row 0, or is null past the depth.
template <class T, class S>
GUARDBIT_DEVICE void multiply(const Args& args, const Runs<2 * S::kRowTiles>& runs, const char* a,
                              uint32_t table, float (&sums)[S::kRowTiles][S::kBatchTiles][4]) {
  GUARDBIT_UNROLL
  for (int word = 0; word < 4; ++word) {
    Vec16 b[S::kBatchTiles];
    GUARDBIT_UNROLL
    for (int j = 0; j < S::kBatchTiles; ++j) {
      const int m = 8 * j + lane_id() / 4;
      b[j] = a != nullptr && m < args.batch ? load16(a + m * args.a_stride + 16 * word) : Vec16{};
    }
    GUARDBIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      GUARDBIT_UNROLL
      for (int i = 0; i < S::kRowTiles; ++i) {
        Vec16 weights;
        GUARDBIT_UNROLL
        for (int r = 0; r < 4; ++r) {
          const int row = 2 * i + r % 2;
          const Float2 w =
              decode(table, runs.codes[row].word[word], 2 * half + r / 2, runs.scales[row]);
          weights.word[r] = pack<T>(w.x, w.y);
        }
        GUARDBIT_UNROLL
        for (int j = 0; j < S::kBatchTiles; ++j) {
          multiply_fragments<T>(sums[i][j], weights, b[j].word[2 * half], b[j].word[2 * half + 1]);
        }
      }
    }
  }
}

/// The same in f32, by FMA: sums[i][m] is this lane's share of its row i and of row m of `a`.
GUARDBIT_DEVICE void multiply_f32(const Args& args, const Runs<2>& runs, const char* a,
                                  uint32_t table, float (&sums)[2][8]) {
  if (a == nullptr) return;
  GUARDBIT_UNROLL
  for (int quad = 0; quad < kRun / 4; ++quad) {
    Float2 w[2][2];
    GUARDBIT_UNROLL
    for (int r = 0; r < 4; ++r) {
      w[r / 2][r % 2] =
          decode(table, runs.codes[r / 2].word[quad / 2], quad % 2 * 2 + r % 2, runs.scales[r / 2]);
    }
    GUARDBIT_UNROLL
    for (int m = 0; m < 8; ++m) {
      if (m >= args.batch) break;
      const Vec16 x = load16(a + m * args.a_stride + 16 * quad);
      GUARDBIT_UNROLL
      for (int r = 0; r < 4; ++r) {
        float& sum = sums[r / 2][m];
        sum = fmaf(w[r / 2][r % 2].x, float_of(x.word[r % 2 * 2]), sum);
        sum = fmaf(w[r / 2][r % 2].y, float_of(x.word[r % 2 * 2 + 1]), sum);
      }
    }
  }
}

GUARDBIT_DEVICE float sum_of_four_lanes(float sum) {
  sum += shuffle(sum, lane_id() ^ 1);
  return sum + shuffle(sum, lane_id() ^ 2);
}

/// A warp's running sums for one tile.
template <class T, class S>
struct Sums : ExactTable {
  float values[S::kRowTiles][S::kBatchTiles][4] = {};

  GUARDBIT_DEVICE void add(const Args& args, const Runs<2 * S::kRowTiles>& runs, const char* a,
                           uint32_t table) {
    multiply<T, S>(args, runs, a, table, values);
  }

  /// Writes them to out[kBatch][kRows].
  GUARDBIT_DEVICE void write(float* out) const {
    GUARDBIT_UNROLL
    for (int i = 0; i < S::kRowTiles * S::kBatchTiles * 4; ++i) {
      const int row_tile = i / 4 / S::kBatchTiles, batch_tile = i / 4 % S::kBatchTiles;
      const int row = 16 * row_tile + lane_id() / 4 + i % 4 / 2 * 8;
      const int m = 8 * batch_tile + lane_id() % 4 * 2 + i % 2;
      out[m * S::kRows + row] = values[row_tile][batch_tile][i % 4];
    }
  }
};

template <class S>
struct Sums<float, S> : ExactTable {
  float values[2][8] = {};

  GUARDBIT_DEVICE void add(const Args& args, const Runs<2>& runs, const char* a, uint32_t table) {
    multiply_f32(args, runs, a, table, values);
  }

  GUARDBIT_DEVICE void write(float* out) const {
    GUARDBIT_UNROLL
    for (int i = 0; i < 16; ++i) {
      const float sum = sum_of_four_lanes(values[i / 8][i % 8]);
      if (lane_id() % 4 == 0) out[i % 8 * S::kRows + i / 8 * 8 + lane_id() / 4] = sum;
    }
  }
};

/// For one or two rows of `a`: the table holds pairs that are rounded to T, which go into mma as
/// they are, and each run's sum is scaled afterwards. The four lanes of a row have other runs and
/// so other scales. Columns 2q and 2q + 1 of B are therefore zero but for lane q's places, which
/// leaves that lane with the sums of its own run.
template <class T, class S>
struct SumsOfRoundedCodes {
  float values[4] = {};

  static GUARDBIT_DEVICE Vec16 table_entries(float even, float odd) {
    const uint32_t pair = pack<T>(even, odd);
    return {{pair, pair, pair, pair}};
  }
  static GUARDBIT_DEVICE uint32_t own_copy() { return lane_id() * sizeof(uint32_t); }

  GUARDBIT_DEVICE void add(const Args& args, const Runs<2>& runs, const char* a, uint32_t table) {
    const int m = lane_id() / 4 % 2;
    const bool has_column = a != nullptr && lane_id() / 8 == lane_id() % 4 && m < args.batch;
    float of_run[4] = {};
    GUARDBIT_UNROLL
    for (int word = 0; word < 4; ++word) {
      const Vec16 b = has_column ? load16(a + m * args.a_stride + 16 * word) : Vec16{};
      GUARDBIT_UNROLL
      for (int half = 0; half < 2; ++half) {
        Vec16 codes;
        GUARDBIT_UNROLL
        for (int r = 0; r < 4; ++r) {
          codes.word[r] =
              load_shared<uint32_t>(entry(table, runs.codes[r % 2].word[word], 2 * half + r / 2));
        }
        multiply_fragments<T>(of_run, codes, b.word[2 * half], b.word[2 * half + 1]);
      }
    }
    if (a == nullptr) return;
    GUARDBIT_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = fmaf(of_run[i], runs.scales[i / 2], values[i]);
  }

  GUARDBIT_DEVICE void write(float* out) const {
    GUARDBIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float sum = sum_of_four_lanes(values[i]);
      if (lane_id() % 4 == 0) out[i % 2 * S::kRows + i / 2 * 8 + lane_id() / 4] = sum;
    }
  }
};

}  // namespace guardbit::cuda::fused
