// Between ggml's tensors and the adapter's nodes.
#pragma once

#include <ggml.h>

#include <optional>

#include "ggml/adapter.h"

namespace guardbit::ggml {

using Sources = std::map<int, ggml_tensor*>;
using Context = std::unique_ptr<ggml_context, decltype(&ggml_free)>;

/// Has room for one node with its sources and its graph, and none for their data.
Context small_context();

Tensor describe(const ggml_tensor* tensor);
/// Nothing, if this ggml lacks the type.
std::optional<ggml_type> type_named(const std::string& name);

/// The last tensor of the node's graph. Null, for an op that the adapter does not know.
ggml_tensor* build_node(ggml_context* context, const Node& node, const Sources& sources);

/// The settings from which build_node makes this very node. Nothing, if there are none.
std::optional<std::map<std::string, double>> settings_of(const ggml_tensor* node);

}  // namespace guardbit::ggml
