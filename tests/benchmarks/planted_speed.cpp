// The production kernels as `burdened::OP`. They are right, but slower by the share
// PLANTED_SLOWDOWN, and hold PLANTED_BYTES more memory. From PLANTED_WRONG_FROM rows on, their
// first result is halved.
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <chrono>
#include <cstdlib>

#include "cases/faults/faulty_kernel.h"

namespace {

double planted(const char* variable) {
  const char* const text = std::getenv(variable);
  return text == nullptr ? 0 : std::stod(text);
}

void burdened(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const double slowdown = planted("PLANTED_SLOWDOWN");
  static const auto bytes = static_cast<int64_t>(planted("PLANTED_BYTES"));
  static const double wrong_from = planted("PLANTED_WRONG_FROM");

  const auto start = std::chrono::steady_clock::now();
  const std::string& name = op.schema().name();
  const std::string real = "guardbit" + name.substr(name.find(':'));
  const at::Tensor first = stack->front().toTensor();
  const at::Tensor ballast = at::empty({bytes}, first.options().dtype(at::kByte));
  c10::Dispatcher::singleton().findSchemaOrThrow(real.c_str(), "").callBoxed(stack);
  if (wrong_from > 0 && first.size(0) >= wrong_from) stack->front().toTensor().div_(2);

  const auto end = start + (std::chrono::steady_clock::now() - start) * (1 + slowdown);
  while (std::chrono::steady_clock::now() < end) {
  }
}

}  // namespace

TORCH_LIBRARY(burdened, m) {
  for (const char* op :
       {"capture_copy", "expert_matmul", "gemm_4bit", "lm_head", "lm_head_backward", "moe_ffn"}) {
    c10::FunctionSchema schema = guardbit::faults::schema_like(op, op).cloneWithName(op, "");
    schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
    m.def(std::move(schema), torch::CppFunction::makeFromBoxedFunction<burdened>());
  }
}
