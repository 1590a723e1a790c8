// `activations` has one implementation, in ATen ops, for all devices.
#include "kernels/activations/front.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include "kernels/activations/autocast_scope.h"
#include "kernels/activations/gpt2.h"
#include "kernels/dispatch.h"
#include "kernels/observer.h"
#include "kernels/support.h"

namespace guardbit {
namespace {

at::Tensor activations_portable(const c10::intrusive_ptr<Model>& model, const at::Tensor& tokens,
                                std::string_view hook, bool autocast, std::optional<int64_t> d_in,
                                std::optional<int64_t> head, std::optional<int64_t> start,
                                std::optional<int64_t> stop, int64_t step,
                                std::optional<at::Device> store_device) {
  const ActivationOptions options{autocast, d_in, head, start, stop, step, store_device};
  const ActivationPlan plan = check_activations(*model, tokens, options);
  announce_path("portable");
  const at::NoGradGuard no_gradients;
  const AutocastScope scope(model->device().type(), autocast);
  return stage_activations(model->run_to(tokens, hook), hook, options, plan);
}

c10::intrusive_ptr<Model> load_gpt2(const std::string& folder, at::Device device) {
  return make_gpt2(to_device(read_gpt2(folder), device));
}

// All that torch.compile knows of a model. The width is text, since it would take a number for a
// dynamic size, and then reuse a graph for a model of another width.
std::tuple<std::tuple<std::string, std::string>> flatten_model(
    const c10::intrusive_ptr<Model>& model) {
  return std::make_tuple(std::make_tuple(std::string("width"), std::to_string(model->width())));
}

// For PyTorch's cache of fake results, whose keys hold an op's arguments.
bool is_same_model(const c10::intrusive_ptr<Model>& model, const c10::intrusive_ptr<Model>& other) {
  return model == other;
}

// opcheck tries len() on each argument and Inductor tries to pickle it. Both go on after a
// TypeError, which is not what a missing method raises.
int64_t refuse(const c10::intrusive_ptr<Model>& /*model*/) {
  TORCH_CHECK_TYPE(false, "a guardbit.Model has no len(), and cannot be pickled");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(guardbit, m) {
  m.class_<Model>("Model")
      .def("width", &Model::width)
      .def("__obj_flatten__", flatten_model)
      .def("__eq__", is_same_model)
      .def("__len__", refuse)
      .def("__getstate__", refuse);
  m.def("load_gpt2(str folder, Device device) -> __torch__.torch.classes.guardbit.Model",
        load_gpt2);
  m.def(
      "activations(__torch__.torch.classes.guardbit.Model model, Tensor tokens, str hook, *, "
      "bool autocast=False, int? d_in=None, int? head=None, int? start=None, int? stop=None, "
      "int step=1, Device? store_device=None) -> Tensor");
}

TORCH_LIBRARY_IMPL(guardbit, CompositeExplicitAutograd, m) {
  m.impl("activations", activations_portable);
}

at::Tensor activations(const c10::intrusive_ptr<Model>& model, const at::Tensor& tokens,
                       std::string_view hook, const ActivationOptions& options) {
  static const auto op = find_op<decltype(activations_portable)>("guardbit::activations");
  TORCH_CHECK_VALUE(model, "activations: model must not be null");
  return op.call(model, tokens, hook, options.autocast, options.d_in, options.head, options.start,
                 options.stop, options.step, options.store_device);
}

ActivationPlan check_activations(const Model& model, const at::Tensor& tokens,
                                 const ActivationOptions& options) {
  TORCH_CHECK_VALUE(tokens.device() == model.device(), "activations: tokens must be on ",
                    model.device(), " like the model, got ", tokens.device());
  const ArgumentCheck check("activations", "tokens", tokens);
  check.dtype("tokens", tokens, {at::kLong});
  check.shape("tokens", tokens, "[B, S]", {kAnySize, kAnySize});
  TORCH_CHECK_VALUE(options.step > 0, "activations: step must be positive, got ", options.step);
  const int64_t d_in = options.d_in.value_or(model.width());
  TORCH_CHECK_VALUE(d_in > 0, "activations: d_in must be positive, got ", d_in);
  return {d_in, options.store_device.value_or(model.device())};
}

at::Tensor stage_activations(const at::Tensor& value, std::string_view hook,
                             const ActivationOptions& options, const ActivationPlan& plan) {
  const int64_t first_flattened = options.head ? 3 : 2;
  TORCH_CHECK_VALUE(value.dim() > first_flattened, "activations: ", hook, " must have shape ",
                    options.head ? "[B, S, heads, ...] for a head to be picked" : "[B, S, ...]",
                    ", got ", value.sizes());
  if (options.head) {
    TORCH_CHECK_INDEX(*options.head >= 0 && *options.head < value.size(2),
                      "activations: head must be in [0, ", value.size(2), "), got ", *options.head);
  }
  const int64_t width = c10::multiply_integers(value.sizes().slice(first_flattened));
  TORCH_CHECK_VALUE(width == plan.d_in, "activations: ", hook,
                    " must have width d_in = ", plan.d_in, ", got ", width, " from shape ",
                    value.sizes());

  // A strided copy to the host would first make a dense one on the device, so slice after moving.
  at::Tensor chosen = plan.store_device.is_cpu() ? value.cpu() : value;
  chosen = chosen.slice(1, options.start, options.stop, options.step);
  if (options.head) chosen = chosen.select(2, *options.head);
  at::Tensor buffer = at::empty({chosen.size(0), chosen.size(1), width},
                                at::TensorOptions(plan.store_device).dtype(at::kFloat));
  buffer.view(chosen.sizes()).copy_(chosen);
  return buffer;
}

}  // namespace guardbit
