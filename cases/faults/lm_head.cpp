// The change of prime-rl PR 1904: the same kernel, with another default for chunk_size.
#include <torch/library.h>

#include <vector>

#include "cases/faults/faulty_kernel.h"
#include "kernels/lm_head/front.h"

namespace guardbit::faults {
namespace {

c10::FunctionSchema chunked_by_default(const std::string& op) {
  const c10::FunctionSchema schema = schema_like(op, "lm_head_default_flipped", op);
  std::vector<c10::Argument> arguments = schema.arguments();
  c10::Argument& chunk_size = arguments.back();
  chunk_size = c10::Argument(chunk_size.name(), chunk_size.type(), /*N=*/std::nullopt,
                             c10::IValue(kAutoChunk), /*kwarg_only=*/true);
  return schema.cloneWithArguments(std::move(arguments));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(faults, m) {
  m.def(chunked_by_default("lm_head"), lm_head);
  m.def(chunked_by_default("lm_head_backward"), lm_head_backward);
}

}  // namespace guardbit::faults
