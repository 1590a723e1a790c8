#include <ATen/autocast_mode.h>
#include <torch/custom_class.h>

#include "audit/kernels/plant.h"
#include "kernels/activations/autocast_scope.h"
#include "kernels/activations/front.h"

namespace guardbit::audit {
namespace {

using Index = std::optional<int64_t>;

Tensor activations(const Switches& has, const c10::intrusive_ptr<Model>& model, In tokens,
                   const std::string& hook, bool autocast, Index d_in, Index head, Index start,
                   Index stop, int64_t step, std::optional<at::Device> store_device) {
  if (head && has["first_head"]) head = 0;
  const ActivationOptions options{autocast, d_in, head, start, stop, step, store_device};
  ActivationPlan plan = check_activations(*model, tokens, options);
  if (has["store_device_ignored"]) plan.store_device = model->device();

  const at::NoGradGuard no_gradients;
  const at::DeviceType device = model->device().type();
  const AutocastScope scope(device, autocast || has["autocast_always"]);
  if (has["autocast_dtype_of_cuda"])
    at::autocast::set_autocast_dtype(device, at::autocast::get_autocast_dtype(at::kCUDA));
  Tensor out = stage_activations(model->run_to(tokens, hook), hook, options, plan);
  return has["staged_in_bf16"] ? out.to(at::kBFloat16).to(at::kFloat) : out;
}

const bool kActivations = plant({
    .op = "activations",
    .signature = "(__torch__.torch.classes.guardbit.Model model, Tensor tokens, str hook, *, "
                 "bool autocast=False, int? d_in=None, int? head=None, int? start=None, "
                 "int? stop=None, int step=1, Device? store_device=None) -> Tensor",
    .kernel = boxed(activations),
    .sound = {},
    .faults = {{"autocast_dtype_of_cuda", {"autocast"}},
               {"autocast_always", {"autocast", "argument ignored"}},
               {"staged_in_bf16", {"narrow intermediate"}},
               {"first_head", {"argument ignored", "argument misread"}},
               {"earlier_result", {"stale"}},
               {"strides_ignored", {"layout"}},
               {.name = "store_device_ignored", .device = "sim"}},
});

const bool kFaults =
    list_faulty_kernel("activations", {"autocast_wrong_device", {"autocast"}}) &&
    list_faulty_kernel("activations", {.name = "staging_on_host", .device = "sim"});

}  // namespace
}  // namespace guardbit::audit
