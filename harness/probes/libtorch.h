// The LibTorch part is a library of its own, which loads only beside the torch it was built for.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "harness/probes/subject.h"

namespace guardbit::harness {

/// What the launcher or the package found of the installed torch.
struct LibTorchFit {
  /// Why the LibTorch part cannot be used, and what to do about it. From GUARDBIT_WITHOUT_LIBTORCH.
  std::optional<std::string> problem;
  bool has_cuda = false;  ///< Whether its CUDA libraries can. GUARDBIT_WITHOUT_CUDA says no.
};
LibTorchFit& libtorch_fit();

/// If not, the Python subject calls the kernels on that device.
bool libtorch_serves(const std::string& device);

/// Loads it, with the five kernels. If it does not fit, that is a UsageError.
void load_libtorch();

/// What calls PyTorch's kernels in a worker.
struct TorchKernels {
  std::function<std::unique_ptr<Subject>(const std::string& device)> open;
  std::function<Names()> names;  ///< Of all that it can select, in order.
};
/// Loading the LibTorch part sets it, and so does a worker that runs in Python.
TorchKernels& torch_kernels();

}  // namespace guardbit::harness
