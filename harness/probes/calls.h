// The calls that a case makes of a PyTorch kernel, whichever subject carries them out.
#pragma once

#include <functional>
#include <memory>

#include "harness/cases/case.h"
#include "harness/ops/op.h"
#include "harness/probes/observation.h"

namespace guardbit::harness {

/// The same memory holds in turn the case's values and a decoy: every tensor rolled by one element.
/// A kernel that answers from an earlier call then gives the decoy's result.
enum class Contents { kDecoy, kReal };

struct CallSettings {
  Json options;
  Contents contents = Contents::kReal;
  uint8_t poison = kPoison[0];
  bool takes_printed = false;
  std::optional<std::string> other_kernel = std::nullopt;  ///< In place of the case's.
};

/// A call's results, which stay on the device for as long as this lives.
struct DeviceResults {
  std::function<Tensors()> on_host;  ///< As they are now.
  Names devices;
};

/// One set of inputs on the device, ready to be passed to a kernel.
class PlacedInputs {
 public:
  virtual ~PlacedInputs() = default;
  /// Loads them, calls the kernel under the probes, and inspects memory.
  virtual DeviceResults probe(const CallSettings& how, CallRecord& record,
                              MemoryFaults& faults) = 0;
  /// The results of a graph that was recorded over the decoy. Nothing, if the device has no graphs.
  virtual std::optional<Tensors> replay_graph(const Json& options) = 0;
};

class KernelOnDevice {
 public:
  virtual ~KernelOnDevice() = default;
  /// `inputs` must outlive the result.
  virtual std::unique_ptr<PlacedInputs> place(const Case& c, const Inputs& inputs,
                                              const std::string& layout) = 0;
  /// Sets the number of threads and returns the one before. Nothing, if the device has none.
  virtual std::optional<int> exchange_threads(int threads) = 0;
  /// In all tensors, once garbage is collected.
  virtual int64_t live_bytes() = 0;
};

/// Fills in `seen`, all but `probes` and `constants`. If the kernel throws, that is its crash.
void make_calls(const Case& c, const Inputs& inputs, KernelOnDevice& kernel, Observation& seen);

/// The outputs that are not left in arguments.
template <typename Outputs>
Outputs returned(const Op& op, Outputs outputs) {
  const bool has_gradients = outputs.size() == op.outputs.size();
  const auto end = outputs.end() - (has_gradients ? std::ssize(op.differentiated) : 0);
  outputs.erase(end - std::ssize(op.written_arguments()), end);
  return outputs;
}

/// Whether they have as many tensors, each with the same bytes.
bool same_bytes(const Tensors& a, const Tensors& b);

}  // namespace guardbit::harness
