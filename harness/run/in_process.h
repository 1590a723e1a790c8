// Verifying and judging inside the caller's process. harness/api.h and Python are the ways in.
#pragma once

#include <variant>

#include "harness/run/exploring.h"
#include "harness/tensors/given_tensor.h"

namespace guardbit::harness {

/// An argument: none, a tensor, or anything else.
using GivenValue = std::variant<std::monostate, GivenTensor, Json>;
using GivenValues = std::vector<GivenValue>;

/// The first of an op's arguments, with their strides.
Inputs inputs_from(const Op& op, GivenValues values);

/// Inputs that a caller gave, with their op if it is traced.
struct Example {
  /// No values give no inputs.
  Example(const Op& op, GivenValues values, std::shared_ptr<const Op> traced_op = nullptr);
  Example() = default;

  std::shared_ptr<const Inputs> inputs;
  std::shared_ptr<const Op> traced;
  std::map<std::string, TensorPlace> places;  ///< By argument.
  std::optional<std::string> device;          ///< That of the first tensor.
};

/// harness/api.h describes most of these.
struct CallRequest {
  std::string op;
  Names dtypes = {};
  Example example = {};  ///< With a traced op, it is judged and then varied.
  std::string device = "cpu";
  uint64_t seed = kDefaultSeed;
  std::string tier = "quick";
  Json settings = Json::object();
  Json supports = Json::object();
  std::optional<std::filesystem::path> baselines = std::nullopt;
  std::optional<std::filesystem::path> out = std::nullopt;
  double shrink_seconds = kDefaultShrinkSeconds;
  bool allow_new = false;
  std::optional<double> search_seconds = std::nullopt;
  std::optional<int64_t> search_cases = std::nullopt;
  /// Whether `baselines` is this call's alone, so that one which no case reaches is a failure.
  bool owns_baselines = false;
  std::vector<Example> in_other_dtypes = {};  ///< Of the same traced function.
  Names not_judged = {};                      ///< What the caller knows is left out.

  const Op& find_op() const { return example.traced ? *example.traced : harness::find_op(op); }
};

struct Report {
  Run run;
  std::string text;           ///< As the command would print it.
  Json looser_contract = {};  ///< One under which every failing case passed, or null.

  /// Whether something was judged, nothing failed or was inconclusive, and no baseline changed.
  bool passed() const;
};

/// The request's own inputs as a case, and then those in other dtypes.
std::vector<Case> example_cases(const std::string& kernel, const CallRequest& options);

/// The subject calls one kernel, whatever name a case has for it.
Report verify_in_process(const std::string& name, const CallRequest& options, Subject& subject,
                         Origin origin);

/// Judges outputs that were made from the request's inputs, on that device.
Report judge_given(std::vector<GivenTensor> outputs, const CallRequest& options,
                   const DeviceInfo& device);

/// Only the verdict on such outputs, with no cause and no bundle.
Result judge_call(std::vector<GivenTensor> outputs, const CallRequest& options,
                  const std::optional<std::string>& tensor_core);

/// The reference's results for the request's inputs, each rounded once to its dtype.
Tensors exact_results(const CallRequest& options);

using SubjectMaker = std::function<std::unique_ptr<Subject>(const std::string& device,
                                                            const std::string& kernel, const Op&)>;

/// Runs a bundle with the kernel of this name or, without one, with its own.
Report reproduce(const std::filesystem::path& bundle, const std::optional<std::string>& name,
                 const std::optional<std::string>& device, const SubjectMaker& make_subject);

}  // namespace guardbit::harness
