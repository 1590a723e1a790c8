#include "harness/probes/libtorch.h"

#include <cstdlib>

#include "harness/base/paths.h"

namespace guardbit::harness {

LibTorchFit& libtorch_fit() {
  static LibTorchFit fit = [] {
    LibTorchFit found;
    if (const char* problem = std::getenv("GUARDBIT_WITHOUT_LIBTORCH")) found.problem = problem;
    if (!found.problem && !exists(own_library("harness")))
      found.problem = "this guardbit was built without LibTorch";
    found.has_cuda =
        std::getenv("GUARDBIT_WITHOUT_CUDA") == nullptr && exists(own_library("harness_cuda"));
    return found;
  }();
  return fit;
}

bool libtorch_serves(const std::string& device) {
  if (libtorch_fit().problem) return false;
  return device.starts_with("cuda") ? libtorch_fit().has_cuda
                                    : device == "cpu" || device == "sim" || device == "mps";
}

void load_libtorch() {
  if (const std::optional<std::string>& problem = libtorch_fit().problem)
    throw UsageError(*problem);
  load_library(own_library("harness"));
  load_library(own_library("faults"));
}

TorchKernels& torch_kernels() {
  static auto* const kernels = new TorchKernels;
  return *kernels;
}

}  // namespace guardbit::harness
