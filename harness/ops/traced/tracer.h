// The graphs of one traced function. A graph holds for one set of shapes, integers and settings.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/ops/op.h"
#include "harness/ops/traced/signature.h"
#include "reference/graph/graph.h"

namespace guardbit::harness {

struct Trace {
  /// A malformed graph is a UsageError.
  Trace(Json description, std::map<std::string, HostTensor> tensors);

  Json document;
  reference::Graph graph;
  /// What the function closed over, and the integers that it derived from its arguments.
  std::map<std::string, HostTensor> constants;

  std::vector<reference::Array> evaluate(const Inputs& inputs, reference::Evaluator& evaluator,
                                         const reference::StepHook& hook = nullptr,
                                         const reference::Indices& split = {}) const;
  bool has_step(const Names& ops) const;
  std::string hash() const;
};

class Tracer final : public Definition {
 public:
  /// Inputs that the function refuses are a UsageError.
  using Function = std::function<Trace(const Inputs&)>;

  /// The outputs that PyTorch itself gives.
  using Eager = std::function<std::vector<HostTensor>(const Inputs&)>;

  Tracer(Signature description, Function function, Eager run)
      : signature(std::move(description)), eager(std::move(run)), function_(std::move(function)) {}

  const Signature signature;
  const Eager eager;  ///< Null, for a stored graph.

  /// The graph for inputs like these. The gradients among them play no part.
  std::shared_ptr<const Trace> trace(const Inputs& inputs) const;

  std::string hash(const Inputs& inputs, const std::string& of_inputs) const override;
  void store(const Inputs& inputs, Dump& dump) const override;
  Inputs load(const Op& op, const Dump& dump) const override;
  Inputs refit(Inputs inputs) const override;
  bool is_view(const Inputs& inputs, size_t output) const override;

 private:
  Function function_;
  mutable std::map<std::string, std::shared_ptr<const Trace>> traces_;
  mutable size_t held_bytes_ = 0;
};

/// What a trace depends on: all of the inputs but their floating-point values.
std::string trace_key(const Signature& signature, const Inputs& inputs);

inline const Tracer& tracer_of(const Op& traced) {
  return dynamic_cast<const Tracer&>(*traced.definition);
}

}  // namespace guardbit::harness
