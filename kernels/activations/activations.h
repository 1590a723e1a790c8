// guardbit::activations: the values at one hook of a language model.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/activations/model.h"

namespace guardbit {

struct ActivationOptions {
  /// Whether the forward runs in bf16 under autocast for the model's device.
  bool autocast = false;
  /// The width that the hook must have; by default that of the residual stream.
  std::optional<int64_t> d_in = std::nullopt;
  /// An index on axis 2 of the hook. Without one, the axes from 2 on are flattened.
  std::optional<int64_t> head = std::nullopt;
  /// The positions to keep, as in Python's `[start:stop:step]`, with a positive step.
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  int64_t step = 1;
  /// Where the result goes; by default the model's device.
  std::optional<at::Device> store_device = std::nullopt;
};

/// Runs int64 tokens [B, S] up to the hook without gradients, and returns f32 [B, S', d_in].
at::Tensor activations(const c10::intrusive_ptr<Model>& model, const at::Tensor& tokens,
                       std::string_view hook, const ActivationOptions& options = {});

}  // namespace guardbit
