#include "harness/probes/torch/call_probe.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <sstream>

#include "harness/probes/standard_error.h"
#include "kernels/observer.h"

namespace guardbit::harness {
namespace {

// What PyTorch's sync debug mode says each time that CUDA makes the host wait.
constexpr std::string_view kCudaSyncWarning = "called a synchronizing CUDA operation";

// Ops whose result, or its size, the host must read from the device.
constexpr std::array<std::string_view, 9> kSyncingOps{"aten::_local_scalar_dense",
                                                      "aten::nonzero",
                                                      "aten::masked_select",
                                                      "aten::equal",
                                                      "aten::bincount",
                                                      "aten::_unique",
                                                      "aten::_unique2",
                                                      "aten::unique_dim",
                                                      "aten::unique_consecutive"};

constexpr size_t kMostPrinted = 1 << 20;

class Listener final : public Observer, public c10::WarningHandler {
 public:
  explicit Listener(CallRecord& record) : record_(record) {}

  void process(const c10::Warning& warning) override { on_warning(warning.msg()); }
  void on_warning(const std::string& message) {
    const std::lock_guard lock(mutex_);
    if (message.find(kCudaSyncWarning) != std::string::npos) {
      ++cuda_syncs;
    } else {
      record_.warnings.push_back(message);
    }
  }
  void on_notice(std::string_view message) override { record_.notices.emplace_back(message); }
  void on_path(std::string_view path) override {
    if (std::ranges::count(record_.paths, path) == 0) record_.paths.emplace_back(path);
  }

  int64_t cuda_syncs = 0;
  std::optional<std::string> printed;

 private:
  std::mutex mutex_;
  CallRecord& record_;
};

std::mutex current_mutex;
Listener* current_listener = nullptr;

void set_current(Listener* listener) {
  const std::lock_guard lock(current_mutex);
  current_listener = listener;
}

// Warning handlers are per thread, and a kernel may warn from inside parallel_for.
void set_warning_handlers(c10::WarningHandler* handler) {
  at::parallel_for(0, at::get_num_threads(), 1,
                   [&](int64_t, int64_t) { c10::WarningUtils::set_warning_handler(handler); });
}

// PyTorch's op callbacks are plain function pointers, so their counts cannot be members.
std::atomic<int64_t> transfers = 0;
std::atomic<int64_t> syncs = 0;

thread_local CallRecord* current_record = nullptr;

std::unique_ptr<at::ObserverContext> watch_op(const at::RecordFunction& op) {
  const std::string_view name = op.name();
  if (records_path() && std::ranges::count(*current_record->ops, name) == 0)
    current_record->ops->emplace_back(name);
  const auto inputs = op.inputs();
  const auto on_device = [&](size_t i) {
    return i < inputs.size() && inputs[i].isTensor() && inputs[i].toTensor().defined() &&
           !inputs[i].toTensor().is_cpu();
  };
  if (name == "aten::copy_" && on_device(0) != on_device(1) && inputs[0].toTensor().numel() > 0) {
    ++transfers;
    if (!inputs[2].toBool()) ++syncs;
  } else if (on_device(0) && std::ranges::count(kSyncingOps, name) > 0) {
    ++syncs;
  }
  return nullptr;
}

}  // namespace

bool records_path() { return current_record != nullptr && current_record->ops; }

void record_lines(uint64_t hash) { current_record->hash_of_lines = hash; }

bool record_warning(const std::string& message) {
  const std::lock_guard lock(current_mutex);
  if (current_listener != nullptr) current_listener->on_warning(message);
  return current_listener != nullptr;
}

bool record_printed(const std::string& text) {
  const std::lock_guard lock(current_mutex);
  if (current_listener == nullptr || !current_listener->printed) return false;
  if (current_listener->printed->size() < kMostPrinted) *current_listener->printed += text;
  return true;
}

void probe_call(Device& device, uint8_t poison, bool takes_printed,
                const std::function<void()>& call, CallRecord& record, MemoryFaults& faults) {
  Listener listener(record);
  std::optional<StandardErrorCapture> standard_error;
  if (takes_printed) {
    standard_error.emplace();
    listener.printed = "";
  }
  const ObserverScope observing(listener);
  c10::WarningHandler* const previous = c10::WarningUtils::get_warning_handler();
  set_warning_handlers(&listener);
  set_current(&listener);
  current_record = &record;
  transfers = syncs = 0;
  const at::CallbackHandle callback = at::addThreadLocalCallback(
      at::RecordFunctionCallback(watch_op).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  device.begin_call(poison);

  const auto finish = c10::make_scope_exit([&] {
    const DeviceRecord seen = device.end_call();
    at::removeCallback(callback);
    set_warning_handlers(previous);
    set_current(nullptr);
    current_record = nullptr;
    record.transfers = transfers;
    record.syncs = std::max<int64_t>(syncs, listener.cuda_syncs);
    record.peak_bytes = seen.peak_bytes;
    record.live_bytes = seen.live_bytes;
    faults.overrun_allocations += seen.overrun_allocations;
  });
  call();
  if (!standard_error) return;
  set_current(nullptr);
  std::istringstream lines(*listener.printed + "\n" + standard_error->text());
  for (std::string line; std::getline(lines, line);) {
    if (line.find_first_not_of(" \t\r") != std::string::npos) record.printed.push_back(line);
  }
}

}  // namespace guardbit::harness
