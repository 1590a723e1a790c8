#include "harness/probes/calls.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/probes/subject.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

// Decoy, real, decoy, real: each of the two is seen under both poisons.
constexpr int64_t kLeastCalls = 4;

class Caller {
 public:
  Caller(const Case& c, const Inputs& inputs, KernelOnDevice& kernel, Observation& seen)
      : case_(c),
        inputs_(inputs),
        kernel_(kernel),
        seen_(seen),
        placed_(kernel.place(c, inputs, c.layout)) {}

  // Only what they leave behind in the kernel matters, so they may also throw.
  void make_earlier_calls() {
    for (const Inputs& call : inputs_.earlier) {
      CallRecord record;
      MemoryFaults faults;
      const std::unique_ptr<PlacedInputs> placed = kernel_.place(case_, call, case_.layout);
      try {
        placed->probe({.options = case_.options}, record, faults);
      } catch (const std::exception&) {
        continue;
      }
    }
  }

  void repeat_calls() {
    std::vector<Tensors> outputs;
    DeviceResults previous;
    for (int64_t i = 0; i < std::max(case_.calls, kLeastCalls); ++i) {
      CallRecord& record = seen_.calls.emplace_back();
      if (i == kLeastCalls - 1 && case_.draw && case_.draw->infers) record.ops.emplace();
      const CallSettings how{case_.options, Contents(i % 2), kPoison[i < 2 ? 0 : 1],
                             i >= 2 || case_.expect.warnings};
      const DeviceResults results = placed_->probe(how, record, seen_.memory);
      if (i >= kLeastCalls) {
        compare_late_call(i, outputs[i % 2], results.on_host());
        continue;
      }
      if (i > 0 && seen_.memory.aliased_inputs.empty()) {
        const Op& op = op_of(case_);
        seen_.memory.result_changed_later |=
            !same_bytes(returned(op, previous.on_host()), returned(op, outputs.back()));
      }
      outputs.push_back(results.on_host());
      previous = results;
      if (i == 1) seen_.output_devices = results.devices;
    }
    count_printed_as_warnings();
    if (case_.calls >= kManyCalls) measure_leak();
    seen_.outputs = std::move(outputs[1]);
    seen_.repeat_outputs = std::move(outputs[3]);
    if (!case_.contract.deterministic) return;
    if (same_bytes(seen_.outputs, seen_.repeat_outputs)) {
      seen_.reruns.push_back({"when the first call is repeated", std::move(outputs[0]),
                              std::move(outputs[2]), Rerun::kRepeatOfDecoy});
    } else {
      seen_.reruns.push_back(
          {"when the call is repeated", seen_.outputs, seen_.repeat_outputs, Rerun::kRepeat});
    }
  }

  void vary(const Invariance& invariance) {
    const std::string& kind = invariance.kind;
    if (kind == "threads") return vary_threads();
    if (kind == "layout") return vary_layout();
    if (kind == "batch") return vary_batch();
    if (kind == "graph") {
      if (std::optional<Tensors> replayed = placed_->replay_graph(case_.options))
        compare("when replayed as a CUDA graph", std::move(*replayed));
      return;
    }
    if (kind == "kernel") {
      const std::string name = invariance.value;
      return compare("with the kernel " + name,
                     rerun(*placed_, {.options = case_.options, .other_kernel = name}));
    }
    Json options = case_.options;
    options.update(invariance.value);
    compare("with the options " + to_text(invariance.value), rerun(*placed_, {.options = options}));
  }

 private:
  void compare_late_call(int64_t number, const Tensors& first, Tensors now) {
    if (!case_.contract.deterministic || !seen_.reruns.empty() || same_bytes(first, now)) return;
    seen_.reruns.push_back({fmt::format("at call {} of the same inputs", number + 1), first,
                            std::move(now), Rerun::kRepeatOfDecoy});
  }

  // A cache that fills up stops growing, and garbage goes when it is collected.
  void measure_leak() {
    const std::span late = std::span(seen_.calls).last(kManyCalls / 2);
    if (!std::ranges::is_sorted(late, {}, &CallRecord::live_bytes) ||
        late.front().live_bytes == late.back().live_bytes)
      return;
    const auto live_after = [&](int64_t calls) {
      for (int64_t i = 0; i < calls; ++i) rerun(*placed_, {.options = case_.options});
      return kernel_.live_bytes();
    };
    const int64_t before = live_after(0);
    seen_.memory.leaked_bytes = (live_after(kManyCalls) - before) / kManyCalls;
  }

  // What only some calls print, as a compiler or another thread does, is no warning.
  void count_printed_as_warnings() {
    const auto is_silent = [](const CallRecord& call) { return call.printed.empty(); };
    if (std::any_of(seen_.calls.begin() + 2, seen_.calls.end(), is_silent)) return;
    for (CallRecord& call : seen_.calls)
      call.warnings.insert(call.warnings.end(), call.printed.begin(), call.printed.end());
  }

  Tensors rerun(PlacedInputs& placed, const CallSettings& how) {
    return placed.probe(how, seen_.other_calls.emplace_back(), seen_.memory).on_host();
  }

  void compare(std::string change, Tensors after) {
    seen_.reruns.push_back({std::move(change), seen_.outputs, std::move(after)});
  }

  void vary_threads() {
    for (const int threads : {1, 3}) {
      const std::optional<int> usual = kernel_.exchange_threads(threads);
      if (!usual) return;
      const std::shared_ptr<void> restore(nullptr,
                                          [&](void*) { kernel_.exchange_threads(*usual); });
      compare("on " + counted(threads, "thread"), rerun(*placed_, {.options = case_.options}));
    }
  }

  void vary_layout() {
    for (const std::string& layout : kLayouts) {
      if (layout == case_.layout) continue;
      compare(fmt::format("with {} inputs", layout),
              rerun(*kernel_.place(case_, inputs_, layout), {.options = case_.options}));
    }
  }

  void vary_batch() {
    const Op& op = op_of(case_);
    const int64_t rows = op.row_count(inputs_);
    if (rows < 2) return;
    const int64_t first = rows / 2;
    const reference::Indices kept = rows_between(first, rows);
    const Inputs fewer = take_rows(op, inputs_, kept);
    Tensors before = seen_.outputs;
    for (HostTensor& output : before) {
      if (!output.shape.empty() && output.shape[0] == rows) output = take_rows(output, kept);
    }
    seen_.reruns.push_back(
        {"without the first " + counted(first, op.row_noun), before,
         rerun(*kernel_.place(case_, fewer, case_.layout), {.options = case_.options})});
  }

  const Case& case_;
  const Inputs& inputs_;
  KernelOnDevice& kernel_;
  Observation& seen_;
  std::unique_ptr<PlacedInputs> placed_;
};

}  // namespace

bool same_bytes(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(
      a, b, [](const HostTensor& x, const HostTensor& y) { return same_bytes(x, y); });
}

void make_calls(const Case& c, const Inputs& inputs, KernelOnDevice& kernel, Observation& seen) {
  Caller caller(c, inputs, kernel, seen);
  std::string during;
  try {
    caller.make_earlier_calls();
    caller.repeat_calls();
    for (const Invariance& invariance : c.invariant) {
      during = fmt::format(" while the invariance \"{}\" was tried", invariance.kind);
      caller.vary(invariance);
    }
  } catch (const UsageError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    seen.thrown = fmt::format("{:.2000}", message_of(error));
    seen.crash = fmt::format("the call threw an exception{}: {}", during, seen.thrown);
  }
}

}  // namespace guardbit::harness
