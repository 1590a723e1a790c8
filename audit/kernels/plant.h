// Each op's kernels are one function with a switch for every fault and every sound variation.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "audit/kernels/catalogue.h"

namespace guardbit::audit {

using at::Tensor;
using In = const Tensor&;
using Optional = const std::optional<Tensor>&;
using Pair = std::pair<Tensor, Tensor>;
using Tensors = std::vector<Tensor>;
using Arguments = std::vector<c10::IValue>;
using Words = std::vector<std::string>;

/// The switches that are on in one call. With none, the kernel is the op's sound "plain" one.
struct Switches {
  Words on;

  bool operator[](std::string_view name) const { return std::ranges::count(on, name) > 0; }
};

/// A dispatch path, to which a fault may be confined.
struct Path {
  std::string name;
  bool (*taken)(const Arguments&) = nullptr;
};

struct Fault {
  std::string name;  ///< Of its switch.
  Words causes = {};
  Path path = {};
  std::string device = "cpu";
  bool needs_baseline = false;
};

struct SwitchedKernel {
  std::string op;
  std::string signature;
  std::function<Tensors(const Switches&, const Arguments&)> kernel;
  std::vector<Words> sound;  ///< The switches of each sound kernel besides "plain".
  std::vector<Fault> faults;
  Format format = {};  ///< Its name starts those of the kernels.
};

/// Registers each kernel as `zoo::NAME.OP`, and lists it in the catalogue.
bool plant(const SwitchedKernel& switched);

/// Lists `faults::NAME`, a faulty version of the op's own kernel, in the catalogue.
bool list_faulty_kernel(const std::string& op, const Fault& fault);

/// Calls `kernel`, unless a fault that any op can have, in how it reads its arguments or hands back
/// its results, is switched on.
Tensors call_with_common_faults(const SwitchedKernel& switched, const Switches& has,
                                Arguments arguments);

inline Tensors listed(Tensors results) { return results; }
inline Tensors listed(In result) { return {result}; }
inline Tensors listed(const Pair& results) { return {results.first, results.second}; }

template <typename Result, typename... Parameters>
auto boxed(Result (*kernel)(const Switches&, Parameters...)) {
  return [kernel](const Switches& has, const Arguments& arguments) {
    auto next = arguments.begin();
    const std::tuple values{has, (next++)->to<std::decay_t<Parameters>>()...};
    return listed(std::apply(kernel, values));
  };
}

}  // namespace guardbit::audit
