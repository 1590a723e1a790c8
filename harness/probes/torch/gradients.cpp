#include "harness/probes/torch/gradients.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <format>

namespace guardbit::harness {
namespace {

using Results = std::vector<at::Tensor>;

Results with_gradients(const Signature& signature, const Kernel& kernel,
                       std::vector<c10::IValue> arguments, const Json& options) {
  const auto argument = [&](const std::string& name) -> c10::IValue& {
    return arguments.at(&signature.argument(name) - signature.arguments.data());
  };
  const c10::AutoGradMode gradients_on(true);
  Results leaves;
  for (const std::string& name : signature.differentiated)
    argument(name) = leaves.emplace_back(argument(name).toTensor().detach().requires_grad_());
  Results results = kernel.call(
      {arguments.begin(), arguments.begin() + std::ptrdiff_t(signature.own_arguments())}, options);
  if (results.size() + leaves.size() != signature.outputs.size()) return results;

  Results roots;
  Results seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    const TracedOutput& output = signature.outputs[i];
    if (!output.gradient) continue;
    if (!results[i].requires_grad())
      throw std::runtime_error(std::format("the kernel's {} has no gradient", output.name));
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

}  // namespace

Results as_held(const Signature& signature, Results results) {
  for (size_t i = 0; i < std::min(results.size(), signature.outputs.size()); ++i) {
    if (signature.outputs[i].view) results[i] = results[i].clone();
    if (signature.outputs[i].scalar) results[i] = results[i].unsqueeze(0);
  }
  return results;
}

Results call_traced(const Signature& signature, const Kernel& kernel,
                    std::vector<c10::IValue> arguments, const Json& options) {
  if (!signature.differentiated.empty())
    return as_held(signature, with_gradients(signature, kernel, std::move(arguments), options));
  return as_held(signature, kernel.call(std::move(arguments), options));
}

}  // namespace guardbit::harness
