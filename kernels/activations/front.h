// The steps of `activations` on either side of the model's forward.
#pragma once

#include "kernels/activations/activations.h"

namespace guardbit {

/// The options with their defaults filled in.
struct ActivationPlan {
  int64_t d_in;
  at::Device store_device;
};

/// Checks all that can be checked before the model runs.
ActivationPlan check_activations(const Model& model, const at::Tensor& tokens,
                                 const ActivationOptions& options);

/// Copies the chosen positions and head of a hook's value into a new f32 buffer on the store.
at::Tensor stage_activations(const at::Tensor& value, std::string_view hook,
                             const ActivationOptions& options, const ActivationPlan& plan);

}  // namespace guardbit
