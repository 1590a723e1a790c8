// The audit's kernels: those with a planted fault, and sound ones that differ in legitimate ways.
#pragma once

#include <string>
#include <vector>

namespace guardbit::audit {

/// Of the kernels for one block format.
struct Format {
  std::string name = {};
  /// What they state, as JSON.
  std::string supports = "null";
  std::string contract = "{}";
};

struct AuditedKernel {
  std::string op;
  std::string name;
  std::string kernel;  ///< Its name in the dispatcher.
  /// The same kernel without the fault; empty if this one is sound.
  std::string control = {};
  /// The kinds of cause that are true of a fault in the values. Rounding to float16, for one, costs
  /// both precision and range. "unknown" stands for a cause of no listed kind.
  std::vector<std::string> causes = {};
  std::string device = "cpu";
  bool needs_baseline = false;  ///< Whether the fault is only a change from the control.
  Format format = {};

  bool is_sound() const { return control.empty(); }
};

/// Loading their library registers all of these, but for the `faults::` ops.
std::vector<AuditedKernel>& catalogue();

}  // namespace guardbit::audit
