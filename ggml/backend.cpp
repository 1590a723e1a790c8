#include "ggml/backend.h"

#include <cstdio>
#include <stdexcept>

#include "ggml/nodes.h"

namespace guardbit::ggml {
namespace {

using Buffer = std::unique_ptr<ggml_backend_buffer, decltype(&ggml_backend_buffer_free)>;

constexpr size_t kGuardBytes = 256;
constexpr std::byte kGuard{0xFF};  // A NaN, to whatever reads past a tensor.

Buffer allocate(ggml_backend_buffer_type_t type, size_t size) {
  Buffer buffer(ggml_backend_buft_alloc_buffer(type, size), ggml_backend_buffer_free);
  if (!buffer) throw std::bad_alloc();
  return buffer;
}

void place(const Buffer& buffer, ggml_tensor* tensor, size_t offset) {
  char* const base = static_cast<char*>(ggml_backend_buffer_get_base(buffer.get()));
  if (ggml_backend_tensor_alloc(buffer.get(), tensor, base + offset) != GGML_STATUS_SUCCESS)
    throw std::runtime_error("the backend could not place a tensor");
}

Bytes download(const ggml_tensor* tensor) {
  Bytes bytes(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
  return bytes;
}

void upload(ggml_tensor* tensor, const Bytes& bytes) {
  ggml_backend_tensor_set(tensor, bytes.data(), 0, ggml_nbytes(tensor));
}

void fill(ggml_tensor* tensor, std::byte value) {
  upload(tensor, Bytes(ggml_nbytes(tensor), value));
}

class GuardedGraph : public Graph {
 public:
  explicit GuardedGraph(ggml_backend_t backend) : backend_(backend) {}

  // Returns whether the device supports it.
  bool build(const Node& node) {
    Sources sources;
    for (const auto& [n, source] : node.sources) {
      const std::optional<ggml_type> type = type_named(source.type);
      if (!type) return false;
      sources[n] = add_source(n, *type, source);
    }
    result_ = build_node(context_.get(), node, sources);
    if (result_ == nullptr) return false;
    graph_ = ggml_new_graph(context_.get());
    ggml_build_forward_expand(graph_, result_);
    if (node.is_repacked ? !repack(stored_.at(0)) : !is_supported()) return false;
    place_with_guards();
    return true;
  }

  Effects run(const std::map<int, Bytes>& sources, uint8_t poison) override {
    for (const auto& [n, bytes] : sources) upload(stored_.at(n), bytes);
    for (ggml_tensor* guard : guards_) fill(guard, kGuard);
    fill(result_, std::byte{poison});
    if (const ggml_status status = ggml_backend_graph_compute(backend_, graph_))
      throw std::runtime_error(ggml_status_to_string(status));

    Effects effects{download(result_), {}, false};
    for (const auto& [n, bytes] : sources) {
      const bool can_be_read = stored_.at(n)->buffer == buffer_.get();
      if (can_be_read && download(stored_.at(n)) != bytes) effects.changed_sources.push_back(n);
    }
    for (const ggml_tensor* guard : guards_)
      effects.wrote_outside |= download(guard) != Bytes(ggml_nbytes(guard), kGuard);
    return effects;
  }

 private:
  // One with other strides is a view, as in a model.
  ggml_tensor* add_source(int n, ggml_type type, const Tensor& source) {
    ggml_context* const context = context_.get();
    const auto& [ne0, ne1, ne2, ne3] = source.sizes;
    const auto& [nb0, nb1, nb2, nb3] = source.strides;
    const auto line = static_cast<int64_t>(ggml_row_size(type, ne0));
    if (nb1 == line && nb2 == ne1 * nb1 && nb3 == ne2 * nb2)
      return stored_[n] = ggml_new_tensor_4d(context, type, ne0, ne1, ne2, ne3);
    const int64_t bytes = line + (ne1 - 1) * nb1 + (ne2 - 1) * nb2 + (ne3 - 1) * nb3;
    stored_[n] = ggml_new_tensor_1d(context, type, bytes / nb0 * ggml_blck_size(type));
    return ggml_view_4d(context, stored_[n], ne0, ne1, ne2, ne3, nb1, nb2, nb3, 0);
  }

  bool is_supported() const {
    for (int n = 0; n < ggml_graph_n_nodes(graph_); ++n) {
      if (!ggml_backend_supports_op(backend_, ggml_graph_node(graph_, n))) return false;
    }
    return true;
  }

  // A device tells what such a buffer can do only of a tensor that claims to be in one.
  bool repack(ggml_tensor* weight) {
    if (result_->src[0] != weight) return false;
    for (const ggml_backend_buffer_type_t type :
         extra_buffer_types(ggml_backend_get_device(backend_))) {
      repacked_ = allocate(type, ggml_backend_buft_get_alloc_size(type, weight));
      weight->buffer = repacked_.get();
      const bool is_taken = is_supported();
      weight->buffer = nullptr;
      if (!is_taken) continue;
      place(repacked_, weight, 0);
      return true;
    }
    return false;
  }

  void place_with_guards() {
    ggml_context* const context = context_.get();
    const ggml_backend_buffer_type_t type = ggml_backend_get_default_buffer_type(backend_);
    const size_t alignment = ggml_backend_buft_get_alignment(type);
    std::vector<ggml_tensor*> tensors;
    std::vector<ggml_tensor*> views;
    for (ggml_tensor* tensor = ggml_get_first_tensor(context); tensor != nullptr;
         tensor = ggml_get_next_tensor(context, tensor)) {
      if (tensor->buffer == nullptr)
        (tensor->view_src != nullptr ? views : tensors).push_back(tensor);
    }
    std::map<size_t, ggml_tensor*> places;
    size_t end = 0;
    const auto add_guard = [&] {
      const size_t size = GGML_PAD(end + kGuardBytes, alignment) - end;
      places[end] = guards_.emplace_back(ggml_new_tensor_1d(context, GGML_TYPE_I8, size));
      end += size;
    };
    add_guard();
    for (ggml_tensor* tensor : tensors) {
      places[end] = tensor;
      end += GGML_PAD(ggml_backend_buft_get_alloc_size(type, tensor), sizeof(float));
      add_guard();
    }
    buffer_ = allocate(type, end);
    for (const auto& [offset, tensor] : places) place(buffer_, tensor, offset);
    for (ggml_tensor* view : views) ggml_backend_view_init(view);
  }

  ggml_backend_t backend_;
  Context context_ = small_context();
  Buffer buffer_{nullptr, ggml_backend_buffer_free};
  Buffer repacked_{nullptr, ggml_backend_buffer_free};
  Sources stored_;  // What holds each source's bytes.
  std::vector<ggml_tensor*> guards_;
  ggml_tensor* result_ = nullptr;
  ggml_cgraph* graph_ = nullptr;
};

class OpenBackend : public Backend {
 public:
  explicit OpenBackend(ggml_backend_dev_t device)
      : backend_(ggml_backend_dev_init(device, nullptr), ggml_backend_free) {
    if (!backend_) throw std::runtime_error("ggml could not start it");
  }

  std::unique_ptr<Graph> build(const Node& node) override {
    auto graph = std::make_unique<GuardedGraph>(backend_.get());
    return graph->build(node) ? std::move(graph) : nullptr;
  }

 private:
  std::unique_ptr<ggml_backend, decltype(&ggml_backend_free)> backend_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(ggml_backend_dev_t device) {
  return std::make_unique<OpenBackend>(device);
}

void log_errors(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

std::vector<ggml_backend_buffer_type_t> extra_buffer_types(ggml_backend_dev_t device) {
  const auto list =
      offered<ggml_backend_dev_get_extra_bufts_t>(device, "ggml_backend_dev_get_extra_bufts");
  std::vector<ggml_backend_buffer_type_t> types;
  for (auto* type = list != nullptr ? list(device) : nullptr; type != nullptr && *type != nullptr;
       ++type)
    types.push_back(*type);
  return types;
}

}  // namespace guardbit::ggml
