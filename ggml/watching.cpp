#include "ggml/watching.h"

#include <gguf.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "ggml/backend.h"
#include "ggml/nodes.h"

namespace guardbit::ggml {
namespace {

bool computes_nothing(const ggml_tensor* node) {
  constexpr std::array kViews{GGML_OP_NONE, GGML_OP_RESHAPE, GGML_OP_VIEW, GGML_OP_PERMUTE,
                              GGML_OP_TRANSPOSE};
  // A graph may hold branches that this run does not take.
  return (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0 || ggml_is_empty(node) ||
         std::ranges::count(kViews, node->op) > 0;
}

bool is_integer(ggml_type type) { return type == GGML_TYPE_I32 || type == GGML_TYPE_I64; }

bool is_weight(const ggml_tensor* tensor) {
  return ggml_backend_buffer_get_usage(tensor->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

bool is_repacked(const ggml_tensor* tensor) {
  const ggml_backend_buffer_type_t type = ggml_backend_buffer_get_type(tensor->buffer);
  const ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
  return device != nullptr && std::ranges::count(extra_buffer_types(device), type) > 0;
}

Axes position_of(int64_t line, const Axes& sizes) {
  return {0, line % sizes[1], line / sizes[1] % sizes[2], line / sizes[1] / sizes[2]};
}

int64_t offset_of(const Axes& position, const Axes& strides) {
  return position[1] * strides[1] + position[2] * strides[2] + position[3] * strides[3];
}

// Some of a tensor's lines, as a tensor of their own.
struct View {
  const ggml_tensor* tensor;
  Tensor seen = describe(tensor);
  std::function<int64_t(int64_t line)> offset = [own = seen](int64_t line) {
    return offset_of(position_of(line, own.sizes), own.strides);
  };

  // Calls visit(offset, size) for each run of adjacent bytes in these lines.
  void for_each_run(const Lines& lines, const std::function<void(size_t, size_t)>& visit) const {
    const size_t element = ggml_type_size(tensor->type);
    const int64_t runs = tensor->nb[0] == element ? 1 : seen.sizes[0];
    const size_t size = runs == 1 ? ggml_row_size(tensor->type, seen.sizes[0]) : element;
    for (const int64_t line : lines) {
      for (int64_t n = 0; n < runs; ++n) visit(offset(line) + n * tensor->nb[0], size);
    }
  }
};

// The lines of `table` that GET_ROWS reads or SET_ROWS writes, in the shape of the other side.
View chosen_lines(const ggml_tensor* table, const ggml_tensor* other, const ggml_tensor* indices,
                  Bytes index_bytes) {
  View view{table};
  view.seen.sizes = describe(other).sizes;
  view.offset = [seen = view.seen, indices, bytes = std::move(index_bytes)](int64_t line) {
    Axes at = position_of(line, seen.sizes);
    const size_t place = at[1] * indices->nb[0] + at[2] % indices->ne[1] * indices->nb[1] +
                         at[3] % indices->ne[2] * indices->nb[2];
    int32_t index = 0;  // The low half, if it has 64 bits.
    std::memcpy(&index, &bytes.at(place), sizeof(index));
    at[1] = index;
    return offset_of(at, seen.strides);
  };
  return view;
}

View reshaped(const ggml_tensor* dense, const ggml_tensor* like) {
  View view{dense};
  view.seen.sizes = describe(like).sizes;
  view.offset = [size = ggml_row_size(dense->type, like->ne[0])](int64_t n) { return n * size; };
  return view;
}

// A node that only moves numbers is seen as a copy of one source, in the shape of its result.
std::optional<std::map<int, View>> views_of_copy(const ggml_tensor* node,
                                                 const std::map<int, Bytes>& copies) {
  const ggml_tensor* const from = node->src[0];
  const auto views = [](View source, View result) {
    return std::map<int, View>{{0, std::move(source)}, {SeenNode::kResult, std::move(result)}};
  };
  if (node->op == GGML_OP_GET_ROWS && copies.contains(1))
    return views(chosen_lines(from, node, node->src[1], copies.at(1)), {node});
  if (node->op == GGML_OP_SET_ROWS)
    return views({from}, chosen_lines(node, from, node->src[1], copies.at(1)));
  if (node->op != GGML_OP_CPY && node->op != GGML_OP_CONT && node->op != GGML_OP_DUP)
    return std::nullopt;
  if (ggml_are_same_shape(from, node)) return views({from}, {node});
  if (!ggml_is_contiguous(node) || ggml_is_quantized(node->type)) return std::nullopt;
  return views({from}, reshaped(node, from));
}

}  // namespace

WeightFile::WeightFile(const std::string& file) : stream_(file, std::ios::binary) {
  const std::unique_ptr<gguf_context, decltype(&gguf_free)> gguf(
      gguf_init_from_file(file.c_str(), {true, nullptr}), gguf_free);
  if (!gguf) throw std::runtime_error(file + " is no GGUF file that this ggml can read");
  for (int64_t n = 0; n < gguf_get_n_tensors(gguf.get()); ++n) {
    places_[gguf_get_tensor_name(gguf.get(), n)] =
        gguf_get_data_offset(gguf.get()) + gguf_get_tensor_offset(gguf.get(), n);
  }
  stream_.exceptions(std::ios::failbit);
}

bool WeightFile::holds(const ggml_tensor* tensor) const {
  return places_.contains((tensor->view_src != nullptr ? tensor->view_src : tensor)->name);
}

void WeightFile::read(const ggml_tensor* tensor, size_t offset, std::byte* into, size_t size) {
  const ggml_tensor* const whole = tensor->view_src != nullptr ? tensor->view_src : tensor;
  stream_.seekg(static_cast<std::streamoff>(places_.at(whole->name) + tensor->view_offs + offset));
  stream_.read(reinterpret_cast<char*>(into), static_cast<std::streamsize>(size));
}

// Asking to see every node makes the scheduler finish each before it asks about the next.
bool Watching::on_node(ggml_tensor* node, bool is_before, void* self) {
  Watching& watching = *static_cast<Watching*>(self);
  if (watching.thrown_) return false;
  if (computes_nothing(node)) return true;
  try {
    is_before ? watching.before(node) : watching.after(node);
  } catch (...) {
    watching.thrown_ = std::current_exception();
  }
  return true;
}

void Watching::rethrow() const {
  if (thrown_) std::rethrow_exception(thrown_);
}

void Watching::before(const ggml_tensor* node) {
  copies_.clear();
  // The rest are the whole cache that it writes to.
  const int count = node->op == GGML_OP_SET_ROWS ? 2 : GGML_MAX_SRC;
  for (int n = 0; n < count; ++n) {
    const ggml_tensor* const source = node->src[n];
    if (source == nullptr || is_weight(source)) continue;
    Bytes& copy = copies_[n] = Bytes(ggml_nbytes(source));
    ggml_backend_tensor_get(source, copy.data(), 0, copy.size());
  }
}

ggml_backend_dev_t Watching::device_of(const ggml_tensor* node) const {
  const bool shares_host_memory = ggml_backend_dev_type(device_) == GGML_BACKEND_DEVICE_TYPE_ACCEL;
  const bool is_its_own = shares_host_memory ? ggml_backend_dev_supports_op(device_, node)
                                             : !ggml_backend_buffer_is_host(node->buffer);
  return is_its_own ? device_ : ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
}

void Watching::after(ggml_tensor* node) {
  SeenNode seen;
  seen.op = ggml_op_desc(node);
  seen.name = node->name;
  seen.device = ggml_backend_dev_name(device_of(node));
  std::map<int, View> views{{SeenNode::kResult, {node}}};
  if (node->op == GGML_OP_ARGSORT || node->op == GGML_OP_TOP_K) {
    views.emplace(0, View{node->src[0]});
    if (node->op == GGML_OP_ARGSORT)
      seen.settings = {{"descending", node->op_params[0] == GGML_SORT_ORDER_DESC}};
  } else if (is_integer(node->type)) {
    seen.unreadable = "its result is integers";
  } else if (auto of_copy = views_of_copy(node, copies_)) {
    views = std::move(*of_copy);
    seen.settings = {{"to_float16", node->type == GGML_TYPE_F16}};
  } else if (const auto settings = node->op == GGML_OP_CPY ? std::nullopt : settings_of(node)) {
    seen.settings = *settings;
    for (int n = 0; n < GGML_MAX_SRC; ++n) {
      if (node->src[n] != nullptr) views.emplace(n, View{node->src[n]});
    }
  } else {
    seen.unreadable = "guardbit has no formula for this op, or for one of its settings";
  }
  for (const auto& [n, view] : views) {
    (n == SeenNode::kResult ? seen.result : seen.sources[n]) = view.seen;
    if (n == SeenNode::kResult || !is_repacked(view.tensor)) continue;
    seen.is_repacked = true;
    if (!weights_.holds(view.tensor))
      seen.unreadable = "its weights are repacked, and come from another part of the model's file";
  }

  Bytes& result = copies_[SeenNode::kResult];
  if (node->op != GGML_OP_SET_ROWS) {
    result.resize(ggml_nbytes(node));
    ggml_backend_tensor_get(node, result.data(), 0, result.size());
  }
  seen.read = [&](int n, const Lines& lines) {
    const View& view = views.at(n);
    Bytes bytes;
    view.for_each_run(lines, [&](size_t offset, size_t size) {
      if (offset > ggml_nbytes(view.tensor) || size > ggml_nbytes(view.tensor) - offset)
        throw std::out_of_range("one of its indices is out of range");
      bytes.resize(bytes.size() + size);
      std::byte* const into = &bytes[bytes.size() - size];
      if (!copies_[n].empty()) {
        std::memcpy(into, &copies_[n][offset], size);
      } else if (weights_.holds(view.tensor)) {
        weights_.read(view.tensor, offset, into, size);
      } else {
        ggml_backend_tensor_get(view.tensor, into, offset, size);
      }
    });
    return bytes;
  };
  seen.write_result = [&](const Lines& lines, const Bytes& bytes) {
    const std::byte* from = bytes.data();
    views.at(SeenNode::kResult).for_each_run(lines, [&](size_t offset, size_t size) {
      ggml_backend_tensor_set(node, std::exchange(from, from + size), offset, size);
    });
  };
  watcher_(seen);
}

}  // namespace guardbit::ggml
