#include <fmt/format.h>

#include "harness/probes/torch/gradients.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

namespace guardbit::harness {

Results with_gradients(const Op& op, const Kernel& kernel, std::vector<c10::IValue> arguments,
                       const Json& options) {
  const auto argument = [&](const std::string& name) -> c10::IValue& {
    return arguments.at(&op.argument(name) - op.arguments.data());
  };
  const c10::AutoGradMode gradients_on(true);
  Results leaves;
  for (const std::string& name : op.differentiated)
    argument(name) = leaves.emplace_back(argument(name).toTensor().detach().requires_grad_());
  Results results = kernel.call(
      {arguments.begin(), arguments.begin() + std::ptrdiff_t(op.kernel_arguments())}, options);
  if (results.size() + leaves.size() != op.outputs.size()) return results;

  Results roots;
  Results seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    const OutputSpec& output = op.outputs[i];
    if (!output.gradient) continue;
    if (!results[i].requires_grad())
      throw std::runtime_error(fmt::format("the kernel's {} has no gradient", output.name));
    roots.push_back(results[i]);
    seeds.push_back(argument(*output.gradient).toTensor());
  }
  const Results gradients = torch::autograd::grad(roots, leaves, seeds, /*retain_graph=*/false,
                                                  /*create_graph=*/false, /*allow_unused=*/true);
  for (at::Tensor& result : results) result = result.detach();
  // A gradient may rightly be the one that came in, as that of a sum is.
  for (size_t i = 0; i < leaves.size(); ++i) {
    results.push_back(gradients[i].defined() ? gradients[i].clone()
                                             : leaves[i].new_zeros(leaves[i].sizes()));
  }
  return results;
}

Results as_held(const Op& op, Results results) {
  for (size_t i = 0; i < std::min(results.size(), op.outputs.size()); ++i) {
    if (op.outputs[i].may_be_view) results[i] = results[i].clone();
    if (op.outputs[i].is_scalar) results[i] = results[i].unsqueeze(0);
  }
  return results;
}

}  // namespace guardbit::harness
