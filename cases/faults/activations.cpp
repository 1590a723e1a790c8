// The two faults of SAELens PR 722.
#include <ATen/core/grad_mode.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include "cases/faults/faulty_kernel.h"
#include "kernels/activations/autocast_scope.h"
#include "kernels/activations/front.h"
#include "kernels/observer.h"

namespace guardbit::faults {
namespace {

// Turns autocast on for CUDA wherever the model is, which elsewhere does nothing, silently.
at::Tensor autocast_wrong_device(const c10::intrusive_ptr<Model>& model, const at::Tensor& tokens,
                                 std::string_view hook, bool autocast, std::optional<int64_t> d_in,
                                 std::optional<int64_t> head, std::optional<int64_t> start,
                                 std::optional<int64_t> stop, int64_t step,
                                 std::optional<at::Device> store_device) {
  const ActivationOptions options{autocast, d_in, head, start, stop, step, store_device};
  const ActivationPlan plan = check_activations(*model, tokens, options);
  announce_path("portable");
  const at::NoGradGuard no_gradients;
  const AutocastScope scope(at::kCUDA, autocast);
  return stage_activations(model->run_to(tokens, hook), hook, options, plan);
}

// Right values on the right device, after a round trip through the host.
at::Tensor staging_on_host(const c10::intrusive_ptr<Model>& model, const at::Tensor& tokens,
                           std::string_view hook, bool autocast, std::optional<int64_t> d_in,
                           std::optional<int64_t> head, std::optional<int64_t> start,
                           std::optional<int64_t> stop, int64_t step,
                           std::optional<at::Device> store_device) {
  return activations(model, tokens, hook, {autocast, d_in, head, start, stop, step, at::kCPU})
      .to(store_device.value_or(model->device()));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(faults, m) {
  m.def(schema_like("activations", "autocast_wrong_device"), autocast_wrong_device);
  m.def(schema_like("activations", "staging_on_host"), staging_on_host);
}

}  // namespace guardbit::faults
