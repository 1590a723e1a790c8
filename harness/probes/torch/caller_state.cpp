#include "harness/probes/torch/caller_state.h"

#include <ATen/ThreadLocalState.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <future>

#include "reference/execution/float_environment.h"

namespace guardbit::harness {
namespace {

const at::ThreadLocalState& state_of_a_new_thread() {
  static const auto* const state =
      std::async(std::launch::async, [] { return new at::ThreadLocalState(); }).get();
  return *state;
}

bool needs_gradient(const c10::IValue& argument) {
  return argument.isTensor() && argument.toTensor().requires_grad();
}

}  // namespace

struct CallerState::Saved {
  at::ThreadLocalState callers;
  at::ThreadLocalStateGuard defaults{state_of_a_new_thread()};
  reference::FloatEnvironment floats;
};

CallerState::CallerState() : saved_(std::make_unique<Saved>()) {}

CallerState::~CallerState() = default;

Kernel CallerState::applied_to(Kernel kernel) const {
  kernel.call = [&saved = *saved_, call = std::move(kernel.call)](
                    std::vector<c10::IValue> arguments, const Json& options) {
    const auto probes = at::get_record_function_tls_();  // NOLINT(*-copy-*): the guard resets it.
    const at::ThreadLocalStateGuard callers(saved.callers);
    const reference::FloatEnvironment floats(saved.floats.outer());
    // Leaving inference mode, as gradients need, also turns them on.
    std::optional<c10::InferenceMode> inference;
    if (std::ranges::any_of(arguments, needs_gradient)) inference.emplace(false);
    // The probes listen on this thread, so a backward pass stays here too.
    at::set_record_function_tls_(probes);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    return call(std::move(arguments), options);
  };
  return kernel;
}

}  // namespace guardbit::harness
