// Preloaded, it makes ggml's backends faulty in the way that PLANTED names.
#include <dlfcn.h>
#include <ggml-backend.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <span>
#include <string>

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen(GGML_BASE, RTLD_NOW), #name))

namespace {

// As CUDA multiplies q4_0: the 8 that is taken off each code meets the sum of the unquantised x.
float product_with_block_sums(const uint8_t* weights, const float* x, int64_t terms) {
  const auto widen = REAL(ggml_fp16_to_fp32);
  const auto narrow = REAL(ggml_fp32_to_fp16);
  float total = 0;
  for (int64_t k = 0; k < terms; k += 32, weights += 18) {
    const std::span block(x + k, 32);
    const float step = std::abs(std::ranges::max(block, {}, ::fabsf)) / 127;
    float sum = 0;
    for (int i = 0; i < 32 && step > 0; ++i)
      sum += std::round(block[i] / step) * (i < 16 ? weights[2 + i] & 15 : weights[i - 14] >> 4);
    const float of_x = widen(narrow(std::accumulate(block.begin(), block.end(), 0.0F)));
    total += widen(weights[0] | weights[1] << 8) * (sum * widen(narrow(step)) - 8 * of_x);
  }
  return total;
}

void use_block_sums(ggml_tensor* out) {
  const ggml_tensor* const w = out->src[0];
  const auto* const x = static_cast<const float*>(out->src[1]->data);
  for (int64_t i = 0; i < out->ne[0] * out->ne[1]; ++i) {
    static_cast<float*>(out->data)[i] =
        product_with_block_sums(static_cast<const uint8_t*>(w->data) + i % out->ne[0] * w->nb[1],
                                x + i / out->ne[0] * w->ne[0], w->ne[0]);
  }
}

}  // namespace

// A case's node runs through this.
ggml_status ggml_backend_graph_compute(ggml_backend_t backend, ggml_cgraph* graph) {
  const std::string fault = std::getenv("PLANTED");
  if (fault == "idle") return GGML_STATUS_SUCCESS;
  ggml_tensor* const out = REAL(ggml_graph_node)(graph, -1);
  auto* const values = static_cast<float*>(out->data);
  const int64_t count = REAL(ggml_nelements)(out);
  const float last = values[count - 1];
  const ggml_status status = REAL(ggml_backend_graph_compute)(backend, graph);

  static int calls = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (fault.ends_with("factor")) values[i] *= 1.02F;
    if (fault == "hidden overflow" && !std::isfinite(values[i])) values[i] = 0;
  }
  if (fault == "overrun") values[count] = 0;
  if (fault.starts_with("unwritten")) values[count - 1] = last;
  if (fault == "input") static_cast<float*>(out->src[1]->data)[0] += 1;
  if (fault == "unsteady" && ++calls % 4 == 0) values[0] = std::nextafter(values[0], 0.0F);
  if (fault == "abort") std::abort();
  if (fault == "block sums") use_block_sums(out);
  return status;
}

// A model's nodes run through this, one at a time if they are watched.
ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, ggml_cgraph* graph) {
  const std::string fault = std::getenv("PLANTED");
  const ggml_status status = REAL(ggml_backend_graph_compute_async)(backend, graph);
  const int nodes = REAL(ggml_graph_n_nodes)(graph);
  if (nodes == 0) return status;
  ggml_tensor* const out = REAL(ggml_graph_node)(graph, -1);
  if (fault == "routing" && out->op == GGML_OP_ARGSORT)
    std::ranges::reverse(std::span(static_cast<int32_t*>(out->data), out->ne[0]));
  if (fault == "fusion" && nodes > 20) {
    for (float& x : std::span(static_cast<float*>(out->data), REAL(ggml_nelements)(out))) x *= 1.1F;
  }
  return status;
}
