#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "harness/probes/torch/sim.h"

// PyTorch's own macros instantiate a template for each of some 150 ops, which takes a minute to
// compile. One boxed function per policy does the same from the same lists.

namespace guardbit::harness {
namespace {

constexpr c10::DeviceType kDevice = c10::kPrivateUse1;
constexpr c10::DispatchKey kKey = c10::DispatchKey::AutocastPrivateUse1;

enum class Policy { kLower, kFloat32 };

template <Policy policy>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kKey);
  const at::ScalarType dtype =
      policy == Policy::kLower ? at::autocast::get_autocast_dtype(kDevice) : at::kFloat;
  for (auto argument = stack->end() - op.schema().arguments().size(); argument != stack->end();
       ++argument) {
    if (argument->isTensor()) {
      *argument = at::autocast::cached_cast(dtype, argument->toTensor(), kDevice);
    } else if (argument->isTensorList()) {
      *argument =
          at::autocast::cached_cast(dtype, at::TensorList(argument->toTensorVector()), kDevice);
    }
  }
  op.callBoxed(stack);
}

template <Policy policy>
void add(torch::Library& library, const std::string& name, const std::string& overload = "") {
  library.impl((overload.empty() ? name : name + "." + overload).c_str(),
               torch::CppFunction::makeFromBoxedFunction<cast_and_call<policy>>());
}

}  // namespace

void register_sim_autocast() {
  static auto* ops = new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  static auto* others = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  others->fallback(torch::CppFunction::makeFallthrough());
#define GUARDBIT_LOWER(name, ...) add<Policy::kLower>(*ops, #name, #__VA_ARGS__);
#define GUARDBIT_FLOAT32(name, ...) add<Policy::kFloat32>(*ops, #name, #__VA_ARGS__);
  AT_FORALL_LOWER_PRECISION_FP(GUARDBIT_LOWER)
  AT_FORALL_FP32(GUARDBIT_FLOAT32)
  AT_FORALL_FP32_SET_OPT_DTYPE(GUARDBIT_FLOAT32)
#undef GUARDBIT_LOWER
#undef GUARDBIT_FLOAT32
}

}  // namespace guardbit::harness
