// Judges each node of a GGUF model's run. python/guardbit/_diagnosis/gguf.py writes the report.
#pragma once

#include <filesystem>

#include "harness/base/json.h"

namespace guardbit::harness {

struct ModelRequest {
  std::filesystem::path file;
  std::string device;
  std::string prompt;
  int new_tokens = 1;
  std::filesystem::path out;  ///< For the bundle.
};

/// The verdict on each node, the result of the first wrong one, and how far the logits of the
/// watched run are from those of other runs.
Json judge_nodes(const ModelRequest& request);

}  // namespace guardbit::harness
