#include "audit/kernels/plant.h"

#include <torch/library.h>

namespace guardbit::audit {
namespace {

class BoxedKernel final : public c10::OperatorKernel {
 public:
  BoxedKernel(SwitchedKernel switched, Words switches, Path path)
      : species_(std::move(switched)), has_{std::move(switches)}, path_(std::move(path)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Arguments* stack) {
    const Arguments arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    const bool taken = path_.taken == nullptr || path_.taken(arguments);
    for (In result : call_with_common_faults(species_, taken ? has_ : Switches(), arguments))
      stack->emplace_back(result);
  }

 private:
  SwitchedKernel species_;
  Switches has_;
  Path path_;
};

void define(const SwitchedKernel& switched, const std::string& name, const Words& switches,
            const Path& path) {
  // Never destroyed: at Python's exit, PyTorch aborts while it takes these ops back.
  static torch::Library& library =
      *new torch::Library(torch::Library::FRAGMENT, "zoo", std::nullopt, __FILE__, __LINE__);
  library.def((name + "." + switched.op + switched.signature).c_str(),
              torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BoxedKernel>(
                  SwitchedKernel{switched.op, {}, switched.kernel, {}, {}}, switches, path)));
}

}  // namespace

std::vector<AuditedKernel>& catalogue() {
  static std::vector<AuditedKernel> audited;
  return audited;
}

bool plant(const SwitchedKernel& switched) {
  define(switched, "plain", {}, {});
  catalogue().push_back({switched.op, "plain", "zoo::plain"});
  for (const Words& switches : switched.sound) {
    const std::string name = c10::Join("_", switches);
    define(switched, name, switches, {});
    catalogue().push_back({switched.op, name, "zoo::" + name});
  }
  for (const Fault& fault : switched.faults) {
    const std::string name = fault.name + (fault.path.name.empty() ? "" : "_" + fault.path.name);
    define(switched, name, {fault.name}, fault.path);
    catalogue().push_back({switched.op, name, "zoo::" + name, "zoo::plain", fault.causes,
                           fault.device, fault.needs_baseline});
  }
  return true;
}

bool list_faulty_kernel(const std::string& op, const Fault& fault) {
  catalogue().push_back({op, fault.name, "faults::" + fault.name, "guardbit::" + op, fault.causes,
                         fault.device, fault.needs_baseline});
  return true;
}

}  // namespace guardbit::audit
