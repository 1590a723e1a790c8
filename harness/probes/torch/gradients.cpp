#include "harness/probes/torch/gradients.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <fmt/format.h>
#include <algorithm>

namespace guardbit::harness {

Results with_writes(const Op& op, const Kernel& kernel, const std::vector<c10::IValue>& arguments,
                    const Json& options) {
  Results results = kernel.call(
      {arguments.begin(), arguments.begin() + std::ptrdiff_t(op.kernel_arguments())}, options);
  Results written;
  for (const std::string& name : op.written_arguments())
    written.push_back(arguments.at(&op.argument(name) - op.arguments.data()).toTensor());
  // Nothing is asked of a kernel's result where the op has none.
  if (op.outputs[0].written && std::ranges::none_of(op.outputs, &OutputSpec::is_returned_too))
    return written;
  std::erase_if(results, [&](const at::Tensor& result) {
    return std::ranges::any_of(written, [&](const at::Tensor& argument) {
      return result.is_alias_of(argument) && result.scalar_type() == argument.scalar_type() &&
             result.storage_offset() == argument.storage_offset() &&
             result.sizes() == argument.sizes() && result.strides() == argument.strides();
    });
  });
  results.insert(results.end(), written.begin(), written.end());
  return results;
}

Results with_gradients(const Op& op, const Kernel& kernel, std::vector<c10::IValue> arguments,
                       const Json& options) {
  const auto argument = [&](const std::string& name) -> c10::IValue& {
    return arguments.at(&op.argument(name) - op.arguments.data());
  };
  const c10::AutoGradMode gradients_on(true);
  Results leaves;
  // Autograd must leave no history on the tensors of the next call.
  const Names written = op.written_arguments();
  for (const std::string& name : written) argument(name) = argument(name).toTensor().detach();
  for (const std::string& name : op.differentiated) {
    const at::Tensor tensor = argument(name).toTensor().detach();
    // It lets nothing write a leaf, so a written argument is filled from one.
    const bool is_written = std::ranges::count(written, name) > 0;
    leaves.push_back((is_written ? tensor.clone() : tensor).requires_grad_());
    argument(name) = is_written ? tensor.copy_(leaves.back()) : leaves.back();
  }
  Results results = with_writes(op, kernel, arguments, options);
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
