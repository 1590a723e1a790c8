// Verifying a kernel from inside a program. Python's `verify` and `judge` call these.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/probes/torch/kernel.h"
#include "harness/run/exploring.h"

namespace guardbit::harness {

/// A traced op, with its example.
struct TracedExample {
  std::shared_ptr<const Op> op;
  std::vector<c10::IValue> inputs;
};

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
  /// A traced op in place of `op`. It needs `inputs`, which are judged and then varied.
  std::shared_ptr<const Op> traced = nullptr;
  bool allow_new = false;  ///< Whether a case may lack a baseline though others have one.
  /// Whether `baselines` is this call's alone, so that one which no case reaches is a failure.
  bool owns_baselines = false;
  std::vector<TracedExample> in_other_dtypes = {};  ///< The same function as `traced`.
  Names not_judged = {};                            ///< What the caller knows is left out.
  std::optional<double> search_seconds = std::nullopt;
  std::optional<int64_t> search_cases = std::nullopt;  ///< With the seed, it repeats a search.

  const Op& find_op() const { return traced ? *traced : harness::find_op(op); }
};

struct Report {
  Run run;
  std::string text;           ///< As the command would print it.
  Json looser_contract = {};  ///< One under which every failing case passed, or null.

  /// Whether something was judged, nothing failed or was inconclusive, and no baseline changed.
  bool passed() const;
};

/// The first of an op's arguments, with their strides.
Inputs inputs_from(const Op& op, const std::vector<c10::IValue>& values);

/// The options' own inputs as a case, and then those in other dtypes.
std::vector<Case> example_cases(const std::string& kernel, const VerifyOptions& options);

/// Verifies the dispatcher op of this name, or `kernel` under this name, in this process and with
/// PyTorch's precision switches as they stand. A request that cannot be carried out is a
/// UsageError.
Report verify_kernel(const std::string& name, const VerifyOptions& options,
                     const Kernel* kernel = nullptr);

/// Judges outputs that were made from `options.inputs`.
Report judge_tensors(const std::vector<at::Tensor>& outputs, const VerifyOptions& options);

/// Only the verdict on such outputs, with no cause and no bundle. The contract in
/// `options.settings` must name any tensor core.
Result judge_call(const std::vector<at::Tensor>& outputs, const VerifyOptions& options);

/// The reference's results for `options.inputs`, each rounded once to its dtype.
std::vector<at::Tensor> exact_results(const VerifyOptions& options);

/// Runs a bundle in this process: with the given kernel or, without a name, with its own.
Report reproduce(const std::filesystem::path& bundle, const std::optional<std::string>& name,
                 const std::optional<std::string>& device,
                 const std::function<Kernel(const Op&)>& make_kernel = nullptr);

}  // namespace guardbit::harness
