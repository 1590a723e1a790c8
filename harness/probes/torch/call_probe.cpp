#include "harness/probes/torch/call_probe.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "harness/probes/listener.h"
#include "kernels/observer.h"

namespace guardbit::harness {
namespace {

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

class Announcements final : public Observer, public c10::WarningHandler {
 public:
  explicit Announcements(CallRecord& record) : record_(record) {}

  void process(const c10::Warning& warning) override { record_warning(warning.msg()); }
  void on_notice(std::string_view message) override { record_.notices.emplace_back(message); }
  void on_path(std::string_view path) override {
    if (std::ranges::count(record_.paths, path) == 0) record_.paths.emplace_back(path);
  }

 private:
  CallRecord& record_;
};

// Warning handlers are per thread, and a kernel may warn from inside parallel_for.
void set_warning_handlers(c10::WarningHandler* handler) {
  at::parallel_for(0, at::get_num_threads(), 1,
                   [&](int64_t, int64_t) { c10::WarningUtils::set_warning_handler(handler); });
}

// PyTorch's op callbacks are plain function pointers, so their counts cannot be members.
std::atomic<int64_t> transfers = 0;
std::atomic<int64_t> syncs = 0;

std::unique_ptr<at::ObserverContext> watch_op(const at::RecordFunction& op) {
  const std::string_view name = op.name();
  if (CallRecord* record = record_of_path();
      record != nullptr && std::ranges::count(*record->ops, name) == 0)
    record->ops->emplace_back(name);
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

void probe_call(Device& device, uint8_t poison, bool takes_printed,
                const std::function<void()>& call, CallRecord& record, MemoryFaults& faults) {
  CallListener listener(record, takes_printed);
  Announcements announcements(record);
  const ObserverScope observing(announcements);
  c10::WarningHandler* const previous = c10::WarningUtils::get_warning_handler();
  set_warning_handlers(&announcements);
  transfers = syncs = 0;
  const at::CallbackHandle callback = at::addThreadLocalCallback(
      at::RecordFunctionCallback(watch_op).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  const auto stop_listening = c10::make_scope_exit([&] {
    at::removeCallback(callback);
    set_warning_handlers(previous);
    record.transfers = transfers;
    record.syncs = std::max<int64_t>(syncs, record.syncs);
  });
  device.begin_call(poison);
  const auto stop_measuring = c10::make_scope_exit([&] {
    const DeviceRecord seen = device.end_call();
    record.peak_bytes = seen.peak_bytes;
    record.live_bytes = seen.live_bytes;
    faults.overrun_allocations += seen.overrun_allocations;
  });
  call();
  listener.finish();
}

}  // namespace guardbit::harness
