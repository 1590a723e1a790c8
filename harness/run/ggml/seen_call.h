// A node of a running model, as a call of one of the ops.
#pragma once

#include "harness/probes/ggml/node_mapping.h"

namespace guardbit::harness {

/// Its functions throw a UsageError for a node that cannot be judged.
class SeenCall {
 public:
  /// `node` must outlive it.
  explicit SeenCall(const ggml::SeenNode& node);

  const HostTensor& result() const { return result_; }

  struct Sample {
    Case c;  ///< With its inputs given.
    HostTensor result;
  };
  /// The whole call, or of a large product some columns. Each `turn` has other ones.
  Sample sample(int64_t turn) const;

  /// Puts the reference's result, rounded once, in place of the node's.
  void make_exact() const;

 private:
  bool has_columns() const;
  int64_t affordable_columns() const;
  Inputs inputs_for(const reference::Indices& columns) const;
  HostTensor read(int source, const reference::Indices& columns) const;
  void bind_sizes();

  const ggml::SeenNode& node_;
  const NodeMapping& mapping_;
  const Op& op_;
  Sizes sizes_;
  HostTensor result_;
};

}  // namespace guardbit::harness
