// Sorts the pairs by expert, in one block. Integer atomics leave the order within an expert open,
// which changes no bit: a row's result does not depend on its place in a tile.
#include "kernels/moe/cuda_tile.cuh"

namespace guardbit::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kBandTiles = 16;
// More counters than this live in global memory.
constexpr int kSharedCounters = 4096;
// The ids that a thread loads before it uses the first.
constexpr int kBatch = 8;

struct Args {
  ExpertIds ids;
  int experts;
  Groups groups;
  int* counters;
};

/// Calls visit(pair, bucket) for this thread's pairs. Bucket e + 2 is expert e, from -2 on.
template <class Visit>
GUARDBIT_DEVICE void for_each_pair(const Args& args, Visit visit) {
  for (int64_t first = thread_id(); first < args.ids.pairs; first += kBatch * kThreads) {
    int64_t ids[kBatch];
    GUARDBIT_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      ids[i] = expert_id(args.ids, smaller<int64_t>(first + i * kThreads, args.ids.pairs - 1));
    }
    GUARDBIT_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kThreads >= args.ids.pairs) break;
      const bool valid = ids[i] >= kWithoutExpert && ids[i] < args.experts;
      visit(first + i * kThreads, valid ? ids[i] - kInvalidExpert : 0);
    }
  }
}

/// Gives each lane `total` plus the values of the lanes before it, and adds them all to `total`.
GUARDBIT_DEVICE int take_range(int& total, int value) {
  int through = value;
  GUARDBIT_UNROLL
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int before = shuffle(through, (lane_id() - step) & (kWarpSize - 1));
    if (lane_id() >= step) through += before;
  }
  const int first = total + through - value;
  total += shuffle(through, kWarpSize - 1);
  return first;
}

/// Run by one warp: turns each count into its bucket's first place, and writes the bands.
GUARDBIT_DEVICE void lay_out(const Groups& groups, int* counters, int buckets) {
  int pairs_so_far = 0;
  int tiles_so_far = 0;
  for (int base = 0; base < buckets; base += kWarpSize) {
    const int bucket = base + lane_id();
    const int pairs = bucket < buckets ? counters[bucket] : 0;
    const int tiles = ceil_div(pairs, groups.tile_rows);
    const int first = take_range(pairs_so_far, pairs);
    const int first_tile = take_range(tiles_so_far, tiles);
    if (bucket < buckets) counters[bucket] = first;
    for (int tile = 0; tile < tiles; ++tile) {
      const int band_tile = tile / kBandTiles * kBandTiles;
      const int skipped = band_tile * groups.tile_rows;
      groups.bands[first_tile + tile] = {bucket + kInvalidExpert, first + skipped,
                                         smaller(pairs - skipped, kBandTiles * groups.tile_rows),
                                         first_tile + band_tile};
    }
  }
  for (int tile = tiles_so_far + lane_id(); tile < groups.tiles; tile += kWarpSize) {
    groups.bands[tile] = {};
  }
}

__global__ void __launch_bounds__(kThreads) group(const Args args) {
  const int buckets = args.experts + 2;
  int* counters = args.counters != nullptr ? args.counters : shared_memory<int>();
  for (int i = thread_id(); i < buckets; i += kThreads) counters[i] = 0;
  sync_block();
  for_each_pair(args, [&](int, int bucket) { atomic_add(counters + bucket, 1); });
  sync_block();
  if (warp_id() == 0) lay_out(args.groups, counters, buckets);
  sync_block();
  for_each_pair(args, [&](int pair, int bucket) {
    args.groups.order[atomic_add(counters + bucket, 1)] = pair;
  });
}

}  // namespace

Groups plan_groups(const Queue& queue, DType dtype, int pairs, int experts) {
  // From about this many pairs an expert, many need a second short tile.
  constexpr int kTallFrom = 48;
  const bool tall =
      dtype != DType::kF32 && queue.shared_bytes >= kTallTileBytes && pairs / experts >= kTallFrom;
  const int tile_rows = tall ? kTallTile : kShortTile;
  // Each bucket may end in a part of a tile.
  return {nullptr, nullptr, tile_rows, smaller(pairs, pairs / tile_rows + experts + 2)};
}

void launch_group(const Queue& queue, const ExpertIds& ids, int experts, const Groups& groups,
                  int* scratch) {
  const bool fits = experts + 2 <= kSharedCounters;
  const int bytes = fits ? (experts + 2) * sizeof(int) : 0;
  launch("grouping of experts", group, {1, kThreads, bytes}, queue,
         Args{ids, experts, groups, fits ? nullptr : scratch});
}

}  // namespace guardbit::cuda
