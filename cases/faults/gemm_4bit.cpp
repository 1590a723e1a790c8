// The fault of bitsandbytes PR 2031.
#include <torch/library.h>

#include "cases/faults/faulty_kernel.h"
#include "kernels/gemm_4bit/front.h"

namespace guardbit::faults {
namespace {

// Passes on every warning but one.
class WarningFilter final : public c10::WarningHandler {
 public:
  explicit WarningFilter(std::string dropped) : dropped_(std::move(dropped)) {}

  void process(const c10::Warning& warning) override {
    if (warning.msg() != dropped_) outer_->process(warning);
  }

 private:
  std::string dropped_;
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
};

// Warns on every unaligned call, before asking whether the fused kernel was wanted at all.
at::Tensor gemm_4bit_warns_always(const at::Tensor& a, const at::Tensor& packed,
                                  at::IntArrayRef shape, const at::Tensor& absmax,
                                  int64_t blocksize, std::string_view quant_type,
                                  const std::optional<at::Tensor>& bias,
                                  const std::optional<at::Tensor>& absmax_8bit,
                                  const std::optional<at::Tensor>& absmax_code,
                                  const std::optional<at::Tensor>& absmax_offset) {
  const Gemm4bitSizes sizes = check_gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias,
                                              absmax_8bit, absmax_code, absmax_offset);
  const std::string warning = unaligned_warning(sizes.k, blocksize);
  if (sizes.k % blocksize != 0) {
    TORCH_WARN(warning);
  }

  WarningFilter filter(warning);
  const c10::WarningUtils::WarningHandlerGuard filtered(&filter);
  return gemm_4bit(a, packed, shape, absmax, blocksize, quant_type, bias, absmax_8bit, absmax_code,
                   absmax_offset);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(faults, m) {
  m.def(schema_like("gemm_4bit", "gemm_4bit_warns_always"), gemm_4bit_warns_always);
}

}  // namespace guardbit::faults
