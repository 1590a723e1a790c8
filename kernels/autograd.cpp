// What autograd does with each op, on every device.
#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/mm.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/capture_copy/capture_copy.h"
#include "kernels/gemm_4bit/gemm_4bit.h"
#include "kernels/lm_head/front.h"

namespace guardbit {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using OptionalTensor = std::optional<at::Tensor>;

OptionalTensor if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

void refuse_gradient(std::string_view op, std::string_view name, const OptionalTensor& tensor) {
  TORCH_CHECK_VALUE(!(tensor && tensor->requires_grad() && at::GradMode::is_enabled()), op, ": ",
                    name, " has no gradient, but it requires one; detach it");
}

struct Gemm4bitFunction : torch::autograd::Function<Gemm4bitFunction> {
  static constexpr size_t kArguments = 10;

  // `a` and `bias` come first, so that they are inputs 0 and 1 to autograd.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& a,
                            const OptionalTensor& bias, const at::Tensor& packed,
                            at::IntArrayRef shape, const at::Tensor& absmax, int64_t blocksize,
                            std::string_view quant_type, const OptionalTensor& absmax_8bit,
                            const OptionalTensor& absmax_code,
                            const OptionalTensor& absmax_offset) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    context->save_for_backward({packed, absmax, absmax_8bit.value_or(at::Tensor()),
                                absmax_code.value_or(at::Tensor()),
                                absmax_offset.value_or(at::Tensor())});
    context->saved_data = {{"shape", shape},
                           {"blocksize", blocksize},
                           {"quant_type", quant_type},
                           {"has_bias", bias.has_value()}};
    return gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias, absmax_8bit,
                     absmax_code, absmax_offset);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::NoTF32Guard no_tf32;
    auto& data = context->saved_data;
    const std::vector<int64_t> shape = data["shape"].toIntVector();
    const at::ScalarType dtype = grads[0].scalar_type();
    // Under torch.compile the sizes are symbols.
    const at::Tensor rows = grads[0].reshape_symint({grads[0].sym_numel() / shape[0], shape[0]});

    variable_list result(kArguments);
    if (context->needs_input_grad(0)) {
      // Only CUDA multiplies 16-bit matrices into f32, and that product has no derivative.
      const bool sixteen_bit = rows.is_cuda() && dtype != at::kFloat && !rows.requires_grad();
      const variable_list saved = context->get_saved_variables();
      const at::Tensor weight =
          dequantize_4bit(saved[0], shape, saved[1], data["blocksize"].toInt(),
                          data["quant_type"].toStringRef(), sixteen_bit ? dtype : at::kFloat,
                          if_defined(saved[2]), if_defined(saved[3]), if_defined(saved[4]));
      const at::Tensor product =
          sixteen_bit ? at::mm(rows, weight, at::kFloat) : rows.to(at::kFloat).mm(weight);
      std::vector<c10::SymInt> sizes = grads[0].sym_sizes().vec();
      sizes.back() = shape[1];
      result[0] = product.to(dtype).view_symint(sizes);
    }
    if (data["has_bias"].toBool() && context->needs_input_grad(1)) {
      result[1] = rows.sum(0, /*keepdim=*/false, at::kFloat).to(dtype);
    }
    return result;
  }
};

at::Tensor gemm_4bit_autograd(const at::Tensor& a, const at::Tensor& packed, at::IntArrayRef shape,
                              const at::Tensor& absmax, int64_t blocksize,
                              std::string_view quant_type, const OptionalTensor& bias,
                              const OptionalTensor& absmax_8bit, const OptionalTensor& absmax_code,
                              const OptionalTensor& absmax_offset) {
  refuse_gradient("gemm_4bit", "packed", packed);
  refuse_gradient("gemm_4bit", "absmax", absmax);
  refuse_gradient("gemm_4bit", "absmax_code", absmax_code);
  refuse_gradient("gemm_4bit", "absmax_offset", absmax_offset);
  return Gemm4bitFunction::apply(a, bias, packed, shape, absmax, blocksize, quant_type, absmax_8bit,
                                 absmax_code, absmax_offset);
}

struct LmHeadFunction : torch::autograd::Function<LmHeadFunction> {
  static variable_list forward(AutogradContext* context, const at::Tensor& hidden,
                               const at::Tensor& weight, const at::Tensor& labels,
                               const at::Tensor& temperature, const ChunkSize& chunk_size) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [logprobs, entropy, sums] =
        lm_head_with_sums(hidden, weight, labels, temperature, chunk_size);
    context->save_for_backward({hidden, weight, labels, temperature, sums});
    context->saved_data["chunk_size"] = chunk_size.value_or(c10::IValue());
    context->mark_non_differentiable({entropy});
    return {logprobs, entropy};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto [grad_hidden, grad_weight] =
        lm_head_backward_from_sums(saved[0], saved[1], saved[2], saved[3], grads[0], saved[4],
                                   ChunkSize(std::in_place, context->saved_data["chunk_size"]));
    return {grad_hidden, grad_weight, {}, {}, {}};
  }
};

std::tuple<at::Tensor, at::Tensor> lm_head_autograd(const at::Tensor& hidden,
                                                    const at::Tensor& weight,
                                                    const at::Tensor& labels,
                                                    const at::Tensor& temperature,
                                                    const ChunkSize& chunk_size) {
  refuse_gradient("lm_head", "temperature", temperature);
  if (!at::GradMode::is_enabled() || !(hidden.requires_grad() || weight.requires_grad())) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return lm_head(hidden, weight, labels, temperature, chunk_size);
  }
  const variable_list out = LmHeadFunction::apply(hidden, weight, labels, temperature, chunk_size);
  return {out[0], out[1]};
}

// Counts the write, so that a graph that saved the buffer finds out.
void capture_copy_counted(const at::Tensor& buffer, const at::Tensor& hidden,
                          const OptionalTensor& residual, int64_t slot) {
  const at::AutoDispatchBelowADInplaceOrView below;
  capture_copy(buffer, hidden, residual, slot);
  if (!buffer.is_inference()) buffer.unsafeGetTensorImpl()->bump_version();
}

}  // namespace

TORCH_LIBRARY_IMPL(guardbit, Autograd, m) {
  m.impl("gemm_4bit", gemm_4bit_autograd);
  m.impl("lm_head", lm_head_autograd);
  // These take snapshots, which are not part of any graph.
  for (const char* op : {"activations", "capture_copy", "quantize_4bit"}) {
    m.impl(op, torch::CppFunction::makeFallthrough());
  }
  // A backward through these raises an error.
  for (const char* op : {"expert_matmul", "moe_ffn", "route", "dequantize_4bit", "lm_head_backward",
                         "_lm_head_with_sums", "_lm_head_backward_from_sums"}) {
    m.impl(op, torch::autograd::autogradNotImplementedFallback());
  }
}

TORCH_LIBRARY_IMPL(guardbit, ADInplaceOrView, m) { m.impl("capture_copy", capture_copy_counted); }

}  // namespace guardbit
