// Shows the nodes of a running graph to a Watcher.
#pragma once

#include <ggml-backend.h>

#include <fstream>

#include "ggml/adapter.h"

namespace guardbit::ggml {

/// Weights are read from the model's file: a device may have repacked its own copy, or spoilt it.
class WeightFile {
 public:
  explicit WeightFile(const std::string& file);

  bool holds(const ggml_tensor* tensor) const;
  void read(const ggml_tensor* tensor, size_t offset, std::byte* into, size_t size);

 private:
  std::ifstream stream_;
  std::map<std::string, size_t> places_;
};

class Watching {
 public:
  Watching(ggml_backend_dev_t device, WeightFile& weights, const Watcher& watcher)
      : device_(device), weights_(weights), watcher_(watcher) {}

  /// A ggml_backend_sched_eval_callback, whose user data is a Watching.
  static bool on_node(ggml_tensor* node, bool is_before, void* self);
  /// Throws what the watcher threw, which must not pass through ggml's own code.
  void rethrow() const;

 private:
  void before(const ggml_tensor* node);
  void after(ggml_tensor* node);
  ggml_backend_dev_t device_of(const ggml_tensor* node) const;

  ggml_backend_dev_t device_;
  WeightFile& weights_;
  const Watcher& watcher_;
  std::map<int, Bytes> copies_;  // Of the node's sources, since it may run in place.
  std::exception_ptr thrown_;
};

}  // namespace guardbit::ggml
