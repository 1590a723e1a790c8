#include "tests/simt/block.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "tests/simt/fiber.h"

namespace guardbit::simt {
namespace {

using cuda::kWarpSize;

enum class State { kReady, kAtBarrier, kAtInstruction, kReturned };

struct AsyncQueue {
  std::vector<std::function<void()>> open;
  std::deque<std::vector<std::function<void()>>> groups;
};

struct Thread {
  State state = State::kReady;
  WarpInstruction instruction = nullptr;
  std::array<AsyncQueue, 2> async;
};

struct SharedDeleter {
  static constexpr std::align_val_t kAlignment{1024};
  void operator()(std::byte* bytes) const { ::operator delete(bytes, kAlignment); }
};

class Launch {
 public:
  Launch(const cuda::Grid& grid, const std::function<void()>& kernel)
      : grid(grid),
        kernel(kernel),
        // Exactly as large as asked, so that AddressSanitizer sees an overrun.
        shared(
            static_cast<std::byte*>(::operator new(grid.shared_bytes, SharedDeleter::kAlignment))),
        threads(grid.threads) {}

  void run_block(int64_t index);

  /// The numbers below `count`, in the machine's order.
  std::vector<int> turns(int64_t count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (machine().order == Order::kReverse) std::ranges::reverse(order);
    if (machine().order == Order::kShuffled) std::ranges::shuffle(order, random);
    return order;
  }

  cuda::Grid grid;
  const std::function<void()>& kernel;
  std::unique_ptr<std::byte, SharedDeleter> shared;
  std::vector<Thread> threads;
  int64_t block = 0;
  int running = 0;
  WarpRegisters in{}, out{};
  std::exception_ptr error;
  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed): runs must repeat.

 private:
  void run_warp(int warp);
};

Launch* current = nullptr;

/// Thrown into the other threads after one has failed, to unwind their stacks.
struct Abandoned {};

Fiber& fiber_of(int thread);

void wait_as(State state) {
  current->threads[current->running].state = state;
  fiber_of(current->running).pause();
  if (current->error && state != State::kReturned) throw Abandoned{};
}

[[noreturn]] void serve_launches() {
  while (true) {
    try {
      if (!current->error) current->kernel();
    } catch (...) {
      if (!current->error) current->error = std::current_exception();
    }
    wait_as(State::kReturned);
  }
}

Fiber& fiber_of(int thread) {
  // Never freed: destroying a fiber would unwind its stack behind the sanitizer's back.
  static auto& fibers = *new std::deque<Fiber>;
  while (std::ssize(fibers) <= thread) fibers.emplace_back(serve_launches);
  return fibers[thread];
}

/// Runs a warp as far as it can go alone, which is what makes a missing barrier show.
void Launch::run_warp(int warp) {
  const std::span lanes = std::span(threads).subspan(warp * kWarpSize, kWarpSize);
  const std::vector<int> order = turns(kWarpSize);
  const auto at_instruction = [](const Thread& t) { return t.state == State::kAtInstruction; };
  while (true) {
    for (const int lane : order) {
      running = warp * kWarpSize + lane;
      if (lanes[lane].state == State::kReady) fiber_of(running).resume();
    }
    if (std::ranges::none_of(lanes, at_instruction)) return;
    const bool together = std::ranges::all_of(lanes, [&](const Thread& t) {
      return at_instruction(t) && t.instruction == lanes[0].instruction;
    });
    if (together) {
      lanes[0].instruction(in, out);
    } else if (!error) {
      error = std::make_exception_ptr(
          std::runtime_error("only some lanes reached a warp-wide instruction"));
    }
    for (Thread& lane : lanes) {
      if (at_instruction(lane)) lane.state = State::kReady;
    }
  }
}

void Launch::run_block(int64_t index) {
  block = index;
  std::memset(shared.get(), 0xFF, grid.shared_bytes);
  for (Thread& thread : threads) {
    thread.state = State::kReady;
    for (AsyncQueue& queue : thread.async) {
      queue.open.clear();
      queue.groups.clear();
    }
  }
  for (bool waiting = true; waiting;) {
    for (const int warp : turns(grid.threads / kWarpSize)) run_warp(warp);
    waiting = false;
    for (Thread& thread : threads) {
      if (thread.state != State::kAtBarrier) continue;
      thread.state = State::kReady;
      waiting = true;
    }
  }
  if (error) std::rethrow_exception(error);
}

AsyncQueue& queue_of(Async kind) {
  return current->threads[current->running].async[static_cast<int>(kind)];
}

/// The place in `names` of an environment variable's value; 0 if it is not set.
size_t choose(const char* variable, const std::array<std::string_view, 3>& names) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return 0;
  const auto found = std::ranges::find(names, value);
  if (found != names.end()) return found - names.begin();
  throw std::invalid_argument(
      c10::str(variable, " must be ", names[0], ", ", names[1], " or ", names[2], ", got ", value));
}

}  // namespace

const Machine& machine() {
  static const Machine chosen = [] {
    const auto order =
        static_cast<Order>(choose("GUARDBIT_SIMT_ORDER", {"forward", "reverse", "shuffled"}));
    const std::array<Machine, 3> gpus{
        {{90, 227 << 10, order}, {80, 163 << 10, order}, {75, 64 << 10, order}}};
    return gpus[choose("GUARDBIT_SIMT_GPU", {"hopper", "ampere", "turing"})];
  }();
  return chosen;
}

void run_grid(const char* name, const cuda::Grid& grid, const std::function<void()>& kernel) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  Launch launch(grid, kernel);
  current = &launch;
  try {
    require(grid.threads > 0 && grid.threads <= 1024 && grid.threads % kWarpSize == 0,
            "a block must be 1 to 32 whole warps");
    require(grid.shared_bytes <= machine().shared_bytes, "the GPU has too little shared memory");
    for (const int block : launch.turns(grid.blocks)) launch.run_block(block);
  } catch (const std::runtime_error& error) {
    current = nullptr;
    throw std::runtime_error(c10::str(name, ", block ", launch.block, ": ", error.what()));
  }
  current = nullptr;
}

int thread_index() { return current->running; }
int64_t block_index() { return current->block; }
int64_t grid_blocks() { return current->grid.blocks; }
std::byte* shared_bytes() { return current->shared.get(); }

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

void require_shared(const void* start, size_t bytes) {
  const ptrdiff_t offset = static_cast<const std::byte*>(start) - shared_bytes();
  require(offset >= 0 && offset + static_cast<ptrdiff_t>(bytes) <= current->grid.shared_bytes,
          "an address is outside shared memory");
  require(offset % bytes == 0, "an address in shared memory is misaligned");
}

void block_barrier() { wait_as(State::kAtBarrier); }

Registers run_in_warp(WarpInstruction instruction, const Registers& in) {
  const int lane = current->running % kWarpSize;
  current->threads[current->running].instruction = instruction;
  current->in[lane] = in;
  wait_as(State::kAtInstruction);
  return current->out[lane];
}

void start_async(Async kind, std::function<void()> work) {
  const Order order = machine().order;
  // Work is done in the order started, so nothing may pass what is already waiting.
  const AsyncQueue& queue = queue_of(kind);
  const bool idle =
      queue.open.empty() && std::ranges::all_of(queue.groups, [](auto& g) { return g.empty(); });
  if (order == Order::kForward || (order == Order::kShuffled && idle && current->random() % 2)) {
    return work();
  }
  queue_of(kind).open.push_back(std::move(work));
}

void commit_async(Async kind) {
  AsyncQueue& queue = queue_of(kind);
  queue.groups.push_back(std::exchange(queue.open, {}));
}

void wait_async(Async kind, size_t pending_groups) {
  for (auto& groups = queue_of(kind).groups; groups.size() > pending_groups; groups.pop_front()) {
    for (const auto& work : groups.front()) work();
  }
}

}  // namespace guardbit::simt
