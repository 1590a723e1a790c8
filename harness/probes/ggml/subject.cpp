// Calls a backend of ggml's, through the adapter.
#include <fmt/format.h>
#include <algorithm>

#include "harness/probes/ggml/library.h"
#include "harness/probes/ggml/node_mapping.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

class GgmlSubject final : public Subject {
 public:
  explicit GgmlSubject(const std::string& name)
      : device_(name), backend_(ggml_adapter().open(device_.name)) {}

  DeviceInfo device() const override { return device_.info; }
  std::string device_name() const override { return kGgml + ":" + device_.name; }

  Json select(const Case& c) override {
    const Op& op = op_of(c);
    pick("kernel on " + device_name(), c.kernel, {find_op(mapping_of(op).op).kernel});
    if (!c.invariant.empty() || c.train)
      throw UsageError("a case for ggml can have no invariances, and cannot train");
    return op.name.starts_with("ggml_mul_mat") ? Json{{"repacked", false}} : Json::object();
  }

  DeviceTerms terms(const Op& op, const Inputs& inputs) const override {
    return device_.contract.terms(op, inputs);
  }
  bool checks_its_inputs() const override { return false; }

  Observation observe(const Case& c, const Inputs& inputs) override {
    const NodeCall call(c, inputs);
    Observation seen;
    try {
      if (const std::unique_ptr<ggml::Graph> graph = backend_->build(call.node)) {
        Inputs decoy = inputs;
        roll(op_of(c), decoy);
        make_calls(c, call, NodeCall(c, decoy), *graph, seen);
      } else {
        seen.unsupported = fmt::format("{} does not support this {}{}", device_name(), call.node.op,
                                       call.node.is_repacked ? " on repacked weights" : "");
      }
    } catch (const std::runtime_error& error) {
      seen.crash = "the call failed: " + (seen.thrown = error.what());
    }
    seen.is_process_damaged = seen.crash || seen.memory.overrun_allocations > 0;
    return seen;
  }

 private:
  // Each of the two is run under both poisons, in the same memory.
  void make_calls(const Case& c, const NodeCall& call, const NodeCall& decoy, ggml::Graph& graph,
                  Observation& seen) const {
    seen.probes = {Probe::kMemory};
    seen.output_devices = {device_name()};
    for (int64_t i = 0; i < std::max<int64_t>(c.calls, 2 * kPoison.size()); ++i) {
      const bool is_decoy = i % 2 == 0;
      const ggml::Effects effects =
          graph.run((is_decoy ? decoy : call).sources, kPoison[i < 2 ? 0 : 1]);
      seen.calls.emplace_back();
      seen.memory.overrun_allocations += effects.wrote_outside ? 1 : 0;
      for (const int n :
           seen.memory.changed_inputs.empty() ? effects.changed_sources : std::vector<int>())
        seen.memory.changed_inputs.push_back(mapping_of(op_of(c)).sources[n].argument);
      if (is_decoy) continue;
      // The first repeat that differs is kept.
      if (i == 1) seen.outputs = {call.result(effects.result)};
      if (i == 1 || same_bytes(seen.outputs[0], seen.repeat_outputs[0]))
        seen.repeat_outputs = {call.result(effects.result)};
    }
    if (c.contract.deterministic)
      seen.reruns = {
          {"when the call is repeated", seen.outputs, seen.repeat_outputs, Rerun::kRepeat}};
  }

  GgmlDevice device_;
  std::unique_ptr<ggml::Backend> backend_;
};

}  // namespace

std::unique_ptr<Subject> open_ggml_subject(const std::string& device) {
  return std::make_unique<GgmlSubject>(device);
}

}  // namespace guardbit::harness
