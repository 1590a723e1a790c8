// Verifying a kernel from inside a C++ program.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/probes/torch/kernel.h"
#include "harness/run/in_process.h"

namespace guardbit::harness {

struct VerifyOptions {
  std::string op;
  Names dtypes = {};  ///< Working dtypes; all of the op's, if empty.
  /// The op's arguments, in order. With none, the op's bundled cases make them.
  std::vector<c10::IValue> inputs = {};
  std::optional<std::string> device = std::nullopt;  ///< By default that of `inputs`, or "cpu".
  uint64_t seed = kDefaultSeed;
  std::string tier = "quick";
  Json settings = Json::object();  ///< "contract", "options" and the rest that amend() takes.
  Json supports = Json::object();
  std::optional<std::filesystem::path> baselines = std::nullopt;
  std::optional<std::filesystem::path> out = std::nullopt;  ///< Where bundles go, if anywhere.
  /// For failures' causes, shrinking and looser contracts together.
  double shrink_seconds = kDefaultShrinkSeconds;
  bool allow_new = false;  ///< Whether a case may lack a baseline though others have one.
  std::optional<double> search_seconds = std::nullopt;
  std::optional<int64_t> search_cases = std::nullopt;  ///< With the seed, it repeats a search.
};

/// Verifies the dispatcher op of this name, or `kernel` under this name, in this process and with
/// PyTorch's precision switches as they stand. A request that cannot be carried out is a
/// UsageError.
Report verify_kernel(const std::string& name, const VerifyOptions& options,
                     const Kernel* kernel = nullptr);

/// Judges outputs that were made from `options.inputs`.
Report judge_tensors(const std::vector<at::Tensor>& outputs, const VerifyOptions& options);

}  // namespace guardbit::harness
