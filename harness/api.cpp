#include "harness/api.h"

#include <fmt/format.h>

#include "harness/probes/torch/caller_state.h"
#include "harness/probes/torch/observe.h"
#include "harness/probes/torch/tensor.h"

namespace guardbit::harness {
namespace {

GivenValue given_value(const c10::IValue& value, bool is_dtype) {
  if (value.isNone()) return std::monostate();
  if (value.isTensor()) return as_given(value.toTensor());
  if (value.isInt() && is_dtype) return Json(name_of(from_torch(value.toScalarType())));
  if (value.isBool()) return Json(value.toBool());
  if (value.isInt()) return Json(value.toInt());
  if (value.isDouble()) return Json(value.toDouble());
  if (value.isString()) return Json(value.toStringRef());
  if (value.isIntList()) return Json(value.toIntVector());
  throw UsageError(fmt::format("an argument cannot be a {}", value.tagKind()));
}

CallRequest request_of(const VerifyOptions& options) {
  const CallerState caller;
  const Op& op = find_op(options.op);
  GivenValues values;
  for (const c10::IValue& value : options.inputs) {
    const size_t n = values.size();
    values.push_back(
        given_value(value, n < op.arguments.size() && op.arguments[n].kind == Kind::kDType));
  }
  const Example example(op, std::move(values));
  return {.op = options.op,
          .dtypes = options.dtypes,
          .example = example,
          .device = canonical_device(options.device.value_or(example.device.value_or("cpu"))),
          .seed = options.seed,
          .tier = options.tier,
          .settings = options.settings,
          .supports = options.supports,
          .baselines = options.baselines,
          .out = options.out,
          .shrink_seconds = options.shrink_seconds,
          .allow_new = options.allow_new,
          .search_seconds = options.search_seconds,
          .search_cases = options.search_cases};
}

}  // namespace

Report verify_kernel(const std::string& name, const VerifyOptions& options, const Kernel* kernel) {
  const CallRequest request = request_of(options);
  const auto find = [&] {
    return kernel != nullptr ? *kernel : find_kernel(name, request.find_op());
  };
  return verify_in_process(name, request, *borrowed_subject(request.device, find),
                           kernel != nullptr ? Origin::kCallable : Origin::kNamed);
}

Report judge_tensors(const std::vector<at::Tensor>& outputs, const VerifyOptions& options) {
  const CallerState caller;
  const CallRequest request = request_of(options);
  std::vector<GivenTensor> given(outputs.size());
  std::ranges::transform(outputs, given.begin(), as_given);
  return judge_given(std::move(given), request, borrow_device(request.device)->info());
}

}  // namespace guardbit::harness
