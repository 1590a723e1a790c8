// Preloaded, it makes ggml's backends faulty in the way that PLANTED names.
#include <dlfcn.h>
#include <ggml-backend.h>

#include <cmath>
#include <cstdlib>
#include <string>

ggml_status ggml_backend_graph_compute(ggml_backend_t backend, ggml_cgraph* graph) {
  void* const base = dlopen(GGML_BASE, RTLD_NOW);
  const auto find = [&]<typename F>(F, const char* name) {
    return reinterpret_cast<F>(dlsym(base, name));
  };
  const std::string fault = std::getenv("PLANTED");
  ggml_tensor* const out = find(decltype (&ggml_graph_node)(), "ggml_graph_node")(graph, -1);
  auto* const values = static_cast<float*>(out->data);
  const int64_t count = out->ne[0] * out->ne[1] * out->ne[2] * out->ne[3];
  const float last = values[count - 1];
  const ggml_status status =
      find(decltype (&ggml_backend_graph_compute)(), "ggml_backend_graph_compute")(backend, graph);

  static int calls = 0;
  for (int64_t i = 0; fault.ends_with("factor") && i < count; ++i) values[i] *= 1.02F;
  if (fault == "overrun") values[count] = 0;
  if (fault.starts_with("unwritten")) values[count - 1] = last;
  if (fault == "input") static_cast<float*>(out->src[1]->data)[0] += 1;
  if (fault == "unsteady" && ++calls % 4 == 0) values[0] = std::nextafter(values[0], 0.0F);
  if (fault == "abort") std::abort();
  return status;
}
