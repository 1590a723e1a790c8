// The graphs of one traced function. A graph holds for one set of shapes, integers and settings.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/ops/op.h"
#include "harness/ops/traced/signature.h"
#include "reference/graph/graph.h"

namespace guardbit::harness {

struct Trace {
  using Tensors = std::map<std::string, HostTensor>;

  /// A malformed graph is a UsageError.
  Trace(Json description, std::map<std::string, HostTensor> tensors);
  Trace(reference::Graph part, std::shared_ptr<const Tensors> tensors)
      : graph(std::move(part)), constants(std::move(tensors)) {}

  Json document;
  reference::Graph graph;
  /// What the function closed over, and the integers that it derived from its arguments.
  std::shared_ptr<const Tensors> constants;

  std::vector<reference::Array> evaluate(const Inputs& inputs, reference::Evaluator& evaluator,
                                         const reference::StepHook& hook = nullptr,
                                         const reference::Indices& split = {}) const;
  bool has_step(const Names& ops) const;
  std::string hash() const;
};

/// What only the user's code can do. Inputs or sizes that it refuses are a UsageError.
struct UserCode {
  std::function<Trace(const Inputs&)> trace;
  /// The outputs that PyTorch itself gives. Null, for a stored graph.
  std::function<Tensors(const Inputs&)> run = nullptr;
  /// An example for other sizes: for a search's draw, or else from the function that made the
  /// first.
  std::function<Inputs(const Op&, const std::map<std::string, int64_t>&,
                       const std::optional<Draw>&)>
      make_example = nullptr;
  /// What a search may vary, or else a sweep: Variables, and the "signature" of its cases.
  std::function<Json(bool infers)> describe_domain = nullptr;
};

class Tracer final : public Definition {
 public:
  Tracer(Signature description, UserCode functions)
      : signature(std::move(description)), code(std::move(functions)) {}

  const Signature signature;
  const UserCode code;

  /// The graph for inputs like these. The gradients among them play no part.
  std::shared_ptr<const Trace> trace(const Inputs& inputs) const;

  std::string hash(const Inputs& inputs, const std::string& of_inputs) const override;
  void store(const Inputs& inputs, Dump& dump) const override;
  Inputs load(const Op& op, const Dump& dump) const override;
  Inputs refit(Inputs inputs) const override;
  bool is_view(const Inputs& inputs, size_t output) const override;
  std::vector<EditedFormula> edits(const Inputs& inputs) const override;
  bool has_rows(const Inputs& inputs) const override;
  void require_in_range(const Inputs& inputs, const Recipe& recipe) const override;
  int64_t work_to_prepare(const Inputs& inputs) const override;
  std::any for_rows(const Inputs& inputs, int64_t count) const override;

 private:
  mutable std::mutex mutex_;  // Tiles of rows run on several threads.
  mutable std::map<std::string, std::shared_ptr<const Trace>> traces_;
  mutable size_t held_bytes_ = 0;
};

/// What a trace depends on: all of the inputs but, as a rule, their floating-point values.
std::string trace_key(const Signature& signature, const Inputs& inputs);

inline const Tracer& tracer_of(const Op& traced) {
  return dynamic_cast<const Tracer&>(*traced.definition);
}

}  // namespace guardbit::harness
