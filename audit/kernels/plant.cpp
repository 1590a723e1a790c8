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
  const std::string prefix = switched.format.name.empty() ? "" : switched.format.name + "_";
  const auto add = [&](const std::string& name, const Words& switches, const Fault* fault) {
    define(switched, prefix + name, switches, fault != nullptr ? fault->path : Path());
    AuditedKernel& audited =
        catalogue().emplace_back(switched.op, prefix + name, "zoo::" + prefix + name);
    audited.format = switched.format;
    if (fault == nullptr) return;
    audited.control = "zoo::" + prefix + "plain";
    audited.causes = fault->causes;
    audited.device = fault->device;
    audited.needs_baseline = fault->needs_baseline;
  };
  add("plain", {}, nullptr);
  for (const Words& switches : switched.sound) add(c10::Join("_", switches), switches, nullptr);
  for (const Fault& fault : switched.faults)
    add(fault.name + (fault.path.name.empty() ? "" : "_" + fault.path.name), {fault.name}, &fault);
  return true;
}

bool list_faulty_kernel(const std::string& op, const Fault& fault) {
  catalogue().push_back({op, fault.name, "faults::" + fault.name, "guardbit::" + op, fault.causes,
                         fault.device, fault.needs_baseline});
  return true;
}

}  // namespace guardbit::audit
