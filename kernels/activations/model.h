// What `activations` needs of a language model.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <string_view>

namespace guardbit {

/// Registered with PyTorch as the custom class `guardbit.Model`.
class Model : public torch::CustomClassHolder {
 public:
  /// Where the weights are, and so where the forward runs.
  virtual at::Device device() const = 0;
  /// The width of the residual stream.
  virtual int64_t width() const = 0;
  /// Runs tokens [B, S] as far as the hook, and returns the hook's value, [B, S, ...].
  virtual at::Tensor run_to(const at::Tensor& tokens, std::string_view hook) const = 0;
};

}  // namespace guardbit
