// Runs a CUDA grid on the CPU: one block at a time, and a fiber for each of its threads.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "kernels/cuda/types.h"

namespace guardbit::simt {

/// The order in which warps, and the lanes of each, get their turns.
enum class Order { kForward, kReverse, kShuffled };

/// The GPU that is imitated. It has few multiprocessors, so that small shapes fill it.
struct Machine {
  int capability;
  int shared_bytes;
  Order order;
  int multiprocessors = 2;
};

/// Reads GUARDBIT_SIMT_GPU (hopper, ampere, turing) and GUARDBIT_SIMT_ORDER (forward, reverse,
/// shuffled) once; the first of each is the default.
const Machine& machine();

/// Calls `kernel` for every thread of the grid, and throws if one broke a rule of the hardware.
void run_grid(const char* name, const cuda::Grid& grid, const std::function<void()>& kernel);

// The rest is for a running thread to call.

int thread_index();
int64_t block_index();
int64_t grid_blocks();

/// The block's shared memory, in which every byte starts as 0xFF: NaN in all formats.
std::byte* shared_bytes();

/// Fails the launch unless `holds`.
void require(bool holds, const char* rule);

/// Fails the launch unless these bytes are in shared memory and aligned to their size.
void require_shared(const void* start, size_t bytes);

/// Waits for all threads of the block that have not returned.
void block_barrier();

/// What a lane hands to a warp-wide instruction, and what it gets back.
using Registers = std::array<uint32_t, 10>;
using WarpRegisters = std::array<Registers, cuda::kWarpSize>;
using WarpInstruction = void (*)(const WarpRegisters& in, WarpRegisters& out);

/// Waits for all lanes of the warp to reach `instruction`, which then runs once.
Registers run_in_warp(WarpInstruction instruction, const Registers& in);

/// The two kinds of work that a thread starts now and waits for later.
enum class Async { kCopy, kMatrix };

/// Starts work that may happen at any time up to its wait. The forward order does it at once, which
/// shows a read or write that comes too early; the reverse order leaves it until the wait.
void start_async(Async kind, std::function<void()> work);
void commit_async(Async kind);
void wait_async(Async kind, size_t pending_groups);

}  // namespace guardbit::simt
