// From a case to its verdict, in this process.
#pragma once

#include <cstdint>
#include <functional>

#include "harness/cases/case.h"
#include "harness/checks/check.h"
#include "harness/probes/subject.h"
#include "harness/results/result.h"

namespace guardbit::harness {

enum class Progress {
  kCalling,   ///< The kernel is about to run.
  kReturned,  ///< It has made all its calls.
  kTainted    ///< It warned, gave a notice, threw or overran memory; the process is not fresh.
};

/// Takes a case to its verdict: in a worker, in this process, or on outputs that are at hand.
using Invoker = std::function<Result(const Case&)>;

using ProgressHook = std::function<void(Progress)>;

/// It is called before a call that the device is known not to survive.
using AbortHook = std::function<void(const KnownAbort&)>;

/// Runs a case and judges it.
/// Baselines play no part. A signal in the kernel ends the process; Worker survives that.
Result verify(
    const Case& c, Subject& subject, uint64_t seed, const ProgressHook& progress = [](Progress) {},
    const AbortHook& may_abort = [](const KnownAbort&) {});

/// As verify, for outputs that were made elsewhere, on a device with that tensor core. An input
/// that cannot be judged is a UsageError.
Result judge_outputs(const Case& c, Tensors outputs, const std::optional<std::string>& tensor_core);

Result skipped(const Case& c, std::string reason);

/// The result of a case for which guardbit itself lacked memory or time.
Result inconclusive(const Case& c, const std::string& reason);

/// The verdict on a case that ended with these findings, given the failure that it expects.
Result conclude(const Case& c, Findings findings);

/// Whether a case that says nothing is skipped: a user's kernel did not choose generated inputs.
inline bool may_be_skipped(const Case& c) { return c.is_user_kernel && c.is_generated(); }

}  // namespace guardbit::harness
