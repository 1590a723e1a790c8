// From a case to its verdict, in this process.
#pragma once

#include <cstdint>
#include <functional>

#include "harness/cases/case.h"
#include "harness/checks/check.h"
#include "harness/probes/torch/device.h"
#include "harness/probes/torch/kernel.h"
#include "harness/results/result.h"

namespace guardbit::harness {

enum class Progress {
  kCalling,   ///< The kernel is about to run.
  kReturned,  ///< It has made all its calls.
  kTainted    ///< It warned, gave a notice, threw or overran memory; the process is not fresh.
};

using ProgressHook = std::function<void(Progress)>;

/// Runs a case with the kernel that it names, or with `kernel` if one is given, and judges it.
/// Baselines play no part. A signal in the kernel ends the process; Worker survives that.
Result verify(
    const Case& c, Device& device, uint64_t seed, const Kernel* kernel = nullptr,
    const ProgressHook& progress = [](Progress) {});

/// Judges outputs that were made elsewhere.
Result judge_outputs(const Op& op, const Inputs& inputs, const Json& options,
                     const ContractChanges& changes, Tensors outputs);

/// As verify, for outputs that were made elsewhere, on a device with that tensor core. An input
/// that cannot be judged is a UsageError.
Result judge_outputs(const Case& c, Tensors outputs, const std::optional<std::string>& tensor_core);

/// The contract for a call. Unless `changes` name an accumulator, it is the device's.
reference::Contract contract_for(DType working, const ContractChanges& changes,
                                 const std::optional<std::string>& device_core);

/// The result of a case for which guardbit itself lacked memory or time.
Result inconclusive(const Case& c, const std::string& reason);

/// The verdict on a case that ended with these findings, given the failure that it expects.
Result conclude(const Case& c, Findings findings);

}  // namespace guardbit::harness
