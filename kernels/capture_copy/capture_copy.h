// guardbit::capture_copy: keeps hidden states of several layers side by side in one buffer.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

namespace guardbit {

/// Does `buffer[:t, slot*H : (slot+1)*H].copy_(hidden + residual)`, bit for bit, in one pass.
void capture_copy(const at::Tensor& buffer, const at::Tensor& hidden,
                  const std::optional<at::Tensor>& residual, int64_t slot);

/// Owns a buffer [max_tokens, L*H], in which a layer's slot is its rank among the L layer ids.
class LayerCapture {
 public:
  /// Allocates a zeroed buffer with the dtype and device of `options`.
  LayerCapture(std::vector<int64_t> layers, int64_t max_tokens, int64_t width,
               at::TensorOptions options);

  /// Stores hidden (+ residual) if the layer is listed, with a notice at the first conversion.
  void capture(int64_t layer, const at::Tensor& hidden,
               const std::optional<at::Tensor>& residual = std::nullopt);

  const at::Tensor& buffer() const { return buffer_; }

 private:
  std::vector<int64_t> layers_;
  int64_t width_;
  at::Tensor buffer_;
  std::atomic<bool> noticed_ = false;
};

}  // namespace guardbit
