#include "benchmarks/contender.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>

#include "benchmarks/stopwatch.h"
#include "harness/probes/torch/call_probe.h"
#include "harness/probes/torch/observe.h"
#include "harness/probes/torch/tensor.h"

namespace guardbit::bench {
namespace {

constexpr double kMostCopies = 4096;
constexpr double kMostBytesOfCopies = 0x1p32;
// Well under a scheduler's time slice, so that even a busy machine leaves some samples alone.
constexpr double kSampleSeconds = 500e-6;
// A device's queue holds only so many launches.
constexpr int kMostCallsPerSample = 32;
constexpr double kLongCallSeconds = 0.05;

Operands copy_of(const Operands& operands) {
  Operands copy;
  for (const auto& [name, tensor] : operands.tensors) copy.tensors[name] = tensor.clone();
  return copy;
}

void add_arguments(const harness::Op& op, const harness::Inputs& inputs, Operands& operands) {
  for (const harness::Argument& argument : op.arguments)
    operands.arguments.push_back(harness::argument_value(argument, inputs, operands.tensors));
}

}  // namespace

Contender::Contender(Implementation implementation, const harness::Op& op,
                     const harness::Inputs& inputs, double share_touched, const Machine& machine)
    : implementation_(std::move(implementation)), device_(machine.device()) {
  Operands model;
  for (const auto& [name, tensor] : inputs.tensors)
    model.tensors[name] = as_torch(tensor).to(device_.torch_device());
  if (implementation_.convert) {
    add_arguments(op, inputs, model);
    model = implementation_.convert(model);
  }

  double bytes = 1;
  for (const auto& [name, tensor] : model.tensors) bytes += tensor.nbytes();
  bytes_moved_ = share_touched * bytes;
  const double wanted = std::ceil(machine.bytes_past_cache() / bytes_moved_);
  const double count = std::min({wanted, kMostCopies, std::ceil(kMostBytesOfCopies / bytes)});
  fits_in_cache_ = count < wanted / 2;
  while (copies_.size() < count) {
    copies_.push_back(copy_of(model));
    if (!implementation_.convert) add_arguments(op, inputs, copies_.back());
  }

  // Measured after other calls, so that what a library allocates once does not count.
  choose_calls_per_sample();
  harness::CallRecord record;
  harness::MemoryFaults faults;
  probe_call(
      device_, harness::kPoison[0], /*takes_printed=*/false, [&] { results_ = call(); }, record,
      faults);
  peak_bytes_ = record.peak_bytes;
  if (op.outputs[0].written) return;
  for (const at::Tensor& result : results_) bytes_moved_ += result.nbytes();
}

Results Contender::call() { return implementation_.call(copies_[next_copy_++ % copies_.size()]); }

Sample Contender::sample() {
  return take_sample(device_, calls_per_sample_, [&] { call(); });
}

void Contender::choose_calls_per_sample() {
  constexpr int kTries = 8;
  double best = sample().seconds;
  for (int i = 1; i < kTries && (best < kLongCallSeconds || (i == 1 && best < 1)); ++i)
    best = std::min(best, sample().seconds);
  is_long_ = best >= kLongCallSeconds;
  calls_per_sample_ = std::clamp<double>(kSampleSeconds / best, 1, kMostCallsPerSample);
}

// An untimed call wakes the threads and brings the code, but not the next inputs, into the cache.
// A short call's time then depends neither on who ran before nor on the calls in a sample.
void Contender::take_turn() {
  if (!is_long_) call();
  samples_.push_back(sample());
}

// Copy after copy, so that it does not matter which pages one of them happens to have.
void Contender::take_steady_turn() {
  const Operands& operands = copies_[next_copy_++ % copies_.size()];
  const auto call_again = [&] { implementation_.call(operands); };
  call_again();
  steady_samples_.push_back(
      take_sample(device_, std::max(1, calls_per_sample_ / at::get_num_threads()), call_again));
}

}  // namespace guardbit::bench
