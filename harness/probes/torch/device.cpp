#include "harness/probes/torch/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/cpu/Utils.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <fmt/format.h>
#include <algorithm>

#include <cstdlib>

#include "harness/base/hash.h"
#include "harness/probes/torch/allocator.h"
#include "harness/probes/torch/sim.h"

namespace guardbit::harness {
namespace {

// Variables with which a user steers the maths libraries to other code.
constexpr std::array kSteeringVariables{"GUARDBIT_CPU_TARGET",     "MKL_CBWR",
                                        "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA",
                                        "DNNL_MAX_CPU_ISA",        "ONEDNN_DEFAULT_FPMATH_MODE",
                                        "NVIDIA_TF32_OVERRIDE",    "CUBLAS_WORKSPACE_CONFIG",
                                        "GUARDBIT_CUDA_TUNED",     "GUARDBIT_CUDA_ROUND_CODES"};

at::Float32Precision matmul_precision(at::Float32Backend backend) {
  return at::globalContext().float32Precision(backend, at::Float32Op::MATMUL);
}

bool cublas_takes_tf32() {
  return matmul_precision(at::Float32Backend::CUDA) == at::Float32Precision::TF32;
}

Json cpu_fingerprint() {
  // Virtual machines hide the model, so the feature flags and cache sizes count too.
  const auto capabilities = at::cpu::get_cpu_capabilities();
  Names features;
  for (const auto& [name, value] : capabilities) {
    if (value.isBool() && value.toBool()) features.push_back(name);
    if (name.ends_with("cache_size")) features.push_back(name + std::to_string(value.toInt()));
  }
  std::ranges::sort(features);
  Json fingerprint = software_fingerprint();
  fingerprint.update({{"cpu", capabilities.at("cpu_name").toStringRef()},
                      {"cpu_features", Hash().add(join(features)).hex().substr(0, 8)},
                      {"instruction_set", at::get_cpu_capability()},
                      {"threads", at::get_num_threads()}});
  return fingerprint;
}

// A device that needs no probes beyond the host allocator's.
class PlainDevice : public Device {
 public:
  PlainDevice(std::string kind, c10::Device device) : kind_(std::move(kind)), device_(device) {}
  c10::Device torch_device() const override { return device_; }
  DeviceInfo info() const override {
    return {kind_, kind_, cpu_fingerprint(), /*has_bfloat16=*/true, /*tensor_core=*/std::nullopt};
  }

 private:
  std::string kind_;
  c10::Device device_;
};

// The CUDA probes are a library of their own, since loading CUDA takes a second or more.
std::unique_ptr<Device> open_cuda(int index) {
  const std::filesystem::path library = own_library("harness_cuda");
  if (!exists(library))
    throw UsageError(
        "this guardbit was built without CUDA (nvcc was not found, or GUARDBIT_CUDA is off)");
  using Open = Device* (*)(int);
  const auto open = reinterpret_cast<Open>(dlsym(load_library(library), "guardbit_open_cuda"));
  return std::unique_ptr<Device>(open(index));
}

}  // namespace

void Device::begin_call(uint8_t poison) { watch_allocations(torch_device().type(), poison); }

DeviceRecord Device::end_call() { return stop_watching_allocations(); }

std::unique_ptr<Device> open_device(const std::string& name) {
  at::Context& context = at::globalContext();
  context.setAllowTF32CuBLAS(false);
  context.setAllowFP16ReductionCuBLAS(false);
  context.setAllowBF16ReductionCuBLAS(false);
  context.setAllowFP16AccumulationCuBLAS(false);
  context.setAllowFP16ReductionCPU(false);
  return borrow_device(name);
}

std::unique_ptr<Device> borrow_device(const std::string& name) {
  const std::string device = canonical_device(name);
  if (is_ggml_device(device))
    throw UsageError("only `guardbit run`, `repro` and `diagnose` take " + device);
  if (device == "cpu") return std::make_unique<PlainDevice>(device, c10::kCPU);
  if (device == "sim") return std::make_unique<PlainDevice>(device, enable_sim());
  try {
    if (device != "mps" && !device.starts_with("cuda"))
      throw UsageError("only Python can call kernels there");
    if (device != "mps") return open_cuda(device == "cuda" ? 0 : std::stoi(device.substr(5)));
    if (!at::hasMPS())
      throw UsageError("it needs macOS, Apple silicon and a LibTorch built for them");
    return std::make_unique<PlainDevice>(device, c10::Device(c10::kMPS, 0));
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("the device {} is not available: {}", device, error.what()));
  }
}

Tf32Scope::Tf32Scope(bool tf32) {
  if (!tf32 || cublas_takes_tf32()) return;
  at::Context& context = at::globalContext();
  restore_ = [&context, before = matmul_precision(at::Float32Backend::CUDA)] {
    context.setAllowTF32CuBLAS(false);
    context.setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL, before);
  };
  context.setAllowTF32CuBLAS(true);
}

Tf32Scope::~Tf32Scope() {
  if (restore_) restore_();
}

Json software_fingerprint() {
  const at::Context& context = at::globalContext();
  constexpr auto kReduced = at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK;
  Json switches{{"cublas_tf32", cublas_takes_tf32()},
                {"cublas_float16_reduction", context.allowFP16ReductionCuBLAS() == kReduced},
                {"cublas_bfloat16_reduction", context.allowBF16ReductionCuBLAS() == kReduced},
                {"cublas_float16_accumulation", context.allowFP16AccumulationCuBLAS()},
                {"cpu_float16_reduction", context.allowFP16ReductionCPU()}};
  const at::Float32Precision on_cpu = matmul_precision(at::Float32Backend::MKLDNN);
  if (on_cpu == at::Float32Precision::TF32 || on_cpu == at::Float32Precision::BF16)
    switches["cpu_float32_as_" + at::precision2str(on_cpu)] = true;
  for (const char* variable : kSteeringVariables) {
    if (const char* value = std::getenv(variable)) switches[variable] = value;
  }
  return {{"libtorch", TORCH_VERSION}, {"compiler", GUARDBIT_COMPILER}, {"switches", switches}};
}

}  // namespace guardbit::harness
