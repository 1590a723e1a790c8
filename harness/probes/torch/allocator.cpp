#include "harness/probes/torch/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "reference/execution/huge_pages.h"

namespace guardbit::harness {
namespace {

constexpr size_t kGuardBytes = 256;  // A multiple of PyTorch's alignment.
constexpr uint8_t kGuard = 0xFE;

struct Block {
  size_t size;
  bool measured;  // Allocated during the current watch, on the watched device.
};

struct Ledger {
  std::mutex mutex;
  std::unordered_map<uint8_t*, Block> blocks;
  std::optional<uint8_t> poison;
  c10::DeviceType device = c10::kCPU;
  int64_t live = 0;  // In all the blocks.
  int64_t bytes = 0;
  int64_t peak = 0;
  int64_t overruns = 0;

  void inspect_guards(const uint8_t* data, size_t size) {
    const auto intact = [](const uint8_t* band) {
      return std::count(band, band + kGuardBytes, kGuard) == kGuardBytes;
    };
    if (!intact(data - kGuardBytes) || !intact(data + size)) ++overruns;
  }
};

// Never destroyed: static tensors are freed after it would be.
Ledger& ledger() {
  static auto* instance = new Ledger;
  return *instance;
}

std::atomic<bool> watching = false;

void release(void* pointer) {
  auto* data = static_cast<uint8_t*>(pointer);
  Ledger& book = ledger();
  const std::lock_guard lock(book.mutex);
  // oneDNN frees through whichever allocator is current, also what the stock one gave it.
  if (const auto entry = book.blocks.extract(data)) {
    book.inspect_guards(data, entry.mapped().size);
    book.live -= entry.mapped().size;
    if (entry.mapped().measured) book.bytes -= entry.mapped().size;
    c10::free_cpu(data - kGuardBytes);
  } else {
    c10::GetDefaultCPUAllocator()->raw_deallocate(data);
  }
}

class GuardedAllocator final : public c10::Allocator {
 public:
  explicit GuardedAllocator(c10::Device device) : device_(device) {}

  c10::DataPtr allocate(size_t size) override {
    // It cannot be uninstalled while its blocks live, so between calls it stands aside.
    if (device_.is_cpu() && !watching) return c10::GetDefaultCPUAllocator()->allocate(size);
    if (size == 0) return {nullptr, device_};
    uint8_t* data = static_cast<uint8_t*>(c10::alloc_cpu(size + 2 * kGuardBytes)) + kGuardBytes;
    reference::prefer_huge_pages(data, size);
    std::memset(data - kGuardBytes, kGuard, kGuardBytes);
    std::memset(data + size, kGuard, kGuardBytes);

    Ledger& book = ledger();
    const std::lock_guard lock(book.mutex);
    if (book.poison) std::memset(data, *book.poison, size);
    const bool measured = book.poison && book.device == device_.type();
    book.blocks[data] = {size, measured};
    book.live += size;
    if (measured) book.peak = std::max<int64_t>(book.peak, book.bytes += size);
    return {data, data, release, device_};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

 private:
  c10::Device device_;
};

}  // namespace

c10::Allocator* guarded_allocator(c10::DeviceType device) {
  static auto* cpu = new GuardedAllocator(c10::kCPU);
  static auto* sim = new GuardedAllocator({c10::kPrivateUse1, 0});
  return device == c10::kCPU ? cpu : sim;
}

void watch_allocations(c10::DeviceType device, uint8_t poison) {
  c10::SetAllocator(c10::kCPU, guarded_allocator(c10::kCPU), /*priority=*/1);
  Ledger& book = ledger();
  const std::lock_guard lock(book.mutex);
  watching = true;
  book.poison = poison;
  book.device = device;
  book.bytes = book.peak = book.overruns = 0;
}

DeviceRecord stop_watching_allocations() {
  Ledger& book = ledger();
  const std::lock_guard lock(book.mutex);
  for (auto& [data, block] : book.blocks) {
    if (std::exchange(block.measured, false)) book.inspect_guards(data, block.size);
  }
  watching = false;
  book.poison.reset();
  const bool ours = book.device == c10::kCPU || book.device == c10::kPrivateUse1;
  return {ours ? std::optional(book.peak) : std::nullopt, book.overruns, book.live};
}

}  // namespace guardbit::harness
