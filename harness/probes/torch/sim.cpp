#include "harness/probes/torch/sim.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <ATen/record_function.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <atomic>
#include <cstring>

#include "harness/probes/torch/allocator.h"

namespace guardbit::harness {
namespace {

const c10::Device kSim(c10::kPrivateUse1, 0);
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

std::atomic<int64_t> float64_tensors = 0;

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
  c10::Device exchangeDevice(c10::Device) const override { return kSim; }
  c10::Device getDevice() const override { return kSim; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kSim);
  }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return getStream(kSim); }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

at::ScalarType counted_dtype(std::optional<at::ScalarType> dtype) {
  if (dtype == at::kDouble) ++float64_tensors;
  return c10::dtype_or_default(dtype);
}

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, guarded_allocator(kSim.type()), kKeys,
                                   counted_dtype(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                         std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, guarded_allocator(kSim.type()), kKeys,
                                           counted_dtype(dtype));
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): the signature is ATen's.
const at::Tensor& resize(const at::Tensor& self, at::IntArrayRef size,
                         std::optional<at::MemoryFormat>) {
  if (self.sizes() == size) return self;
  self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  const size_t needed = (self.storage_offset() + self.numel()) * self.element_size();
  const c10::Storage& storage = self.storage();
  if (needed > storage.nbytes()) {
    c10::DataPtr grown = guarded_allocator(kSim.type())->allocate(needed);
    if (storage.nbytes() > 0) std::memcpy(grown.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(grown));
    storage.set_nbytes(needed);
  }
  return self;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

at::Tensor host_view(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool /*non_blocking*/) {
  if (target.numel() > 0) host_view(target).copy_(host_view(source));
  return target;
}

at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& target) {
  return copy_from(source, target.resize_(source.sizes()), false);
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // The stock fallback takes any mix of devices. CUDA takes only single numbers from the host.
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    const auto tensors = argument.isTensorList() ? argument.toTensorVector()
                         : argument.isTensor()   ? std::vector{argument.toTensor()}
                                                 : std::vector<at::Tensor>{};
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK(!tensor.defined() || !tensor.is_cpu() || tensor.dim() == 0, op.schema().name(),
                  ": expected all tensors on one device, but found sim:0 and cpu");
    }
  }
  // The fallback's own copies are not the kernel's transfers.
  const at::DisableRecordFunctionGuard unobserved;
  at::native::cpu_fallback(op, stack);
}

struct Registration {
  Guard guard;
  Hooks hooks;
  torch::Library ops{torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__,
                     __LINE__};
  torch::Library others{torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1, __FILE__,
                        __LINE__};

  Registration() {
    c10::register_privateuse1_backend("sim");
    c10::impl::registerDeviceGuard(kSim.type(), &guard);
    at::RegisterPrivateUse1HooksInterface(&hooks);
    c10::SetAllocator(kSim.type(), guarded_allocator(kSim.type()));
    ops.impl("empty.memory_format", empty);
    ops.impl("empty_strided", empty_strided);
    ops.impl("resize_", resize);
    ops.impl("_copy_from", copy_from);
    ops.impl("_copy_from_and_resize", copy_from_and_resize);
    ops.impl("as_strided", at::native::as_strided_tensorimpl);
    ops.impl("view", at::native::view);
    ops.impl("_reshape_alias", at::native::_reshape_alias);
    ops.impl("unfold", at::native::unfold);
    // These have generic decompositions, which round differently from a real device's one kernel.
    for (const char* name : {"native_layer_norm", "native_group_norm"}) {
      ops.impl(name, torch::CppFunction::makeFromBoxedFunction<fallback>());
    }
    others.fallback(torch::CppFunction::makeFromBoxedFunction<fallback>());
    register_sim_autocast();
  }
};

}  // namespace

c10::Device enable_sim() {
  [[maybe_unused]] static const auto* registration = new Registration;
  return kSim;
}

int64_t sim_float64_tensors() { return float64_tensors; }

}  // namespace guardbit::harness
