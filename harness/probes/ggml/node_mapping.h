// Between an op's arguments, which have their tokens first, and the tensors of a node of ggml's.
#pragma once

#include "ggml/adapter.h"
#include "harness/cases/case.h"
#include "harness/ops/ggml/types.h"

namespace guardbit::harness {

/// The layouts that llama's own graphs have. ggml aborts on most others.
inline const Names kGgmlLayouts{"contiguous", "padded", "permuted"};

/// One of a node's tensors.
struct NodeTensor {
  std::string argument;
  /// The names of the axes that make up ggml's axes 1, 2 and 3. The last axis is its axis 0.
  std::array<Names, 3> outer;
  bool may_be_view = false;
  std::string type_scalar = {};  ///< The argument that names its type, if it may be quantised.
};

struct NodeMapping {
  std::string op;
  Names nodes;  ///< What ggml calls them. If there are several, the argument "function" chooses.
  std::vector<NodeTensor> sources;
  Names result_axes;  ///< All but the last.
  NodeTensor result;

  /// All but the last of a source's or the result's.
  Names axes_of(const NodeTensor& tensor) const;
};

const NodeMapping& mapping_of(const Op& op);
/// Null, if no op covers such a node.
const NodeMapping* mapping_of_node(const std::string& node);

/// The sizes of its axes 1 to 3.
ggml::Axes outer_sizes(const NodeTensor& tensor, const Sizes& sizes);

/// For each of a tensor's lines, in the argument's order, its number in a tensor of ggml's with
/// these sizes. A smaller size is repeated, as ggml broadcasts. `chosen` limits one axis.
ggml::Lines lines_of(const Names& axes, const NodeTensor& tensor, const Sizes& sizes,
                     const ggml::Axes& theirs,
                     const std::pair<std::string, reference::Indices>& chosen = {});

/// A call, as ggml gets it.
struct NodeCall {
  NodeCall(const Case& c, const Inputs& inputs);

  ggml::Node node;
  std::map<int, ggml::Bytes> sources;
  DType result_dtype;
  ggml::Lines result_lines;

  /// The bytes of ggml's result, in the op's order.
  HostTensor result(const ggml::Bytes& bytes) const;

 private:
  Shape result_shape_;  // Without its last axis.
};

}  // namespace guardbit::harness
