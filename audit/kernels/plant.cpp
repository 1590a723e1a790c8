#include "audit/kernels/plant.h"

#include <torch/library.h>

namespace guardbit::zoo {
namespace {

class BoxedKernel final : public c10::OperatorKernel {
 public:
  BoxedKernel(Species species, Words switches, Path path)
      : species_(std::move(species)), has_{std::move(switches)}, path_(std::move(path)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Arguments* stack) {
    const Arguments arguments = torch::jit::pop(*stack, op.schema().arguments().size());
    const bool taken = path_.taken == nullptr || path_.taken(arguments);
    for (In result : call_with_common_faults(species_, taken ? has_ : Switches(), arguments))
      stack->emplace_back(result);
  }

 private:
  Species species_;
  Switches has_;
  Path path_;
};

void define(const Species& species, const std::string& name, const Words& switches,
            const Path& path) {
  // Never destroyed: at Python's exit, PyTorch aborts while it takes these ops back.
  static torch::Library& library =
      *new torch::Library(torch::Library::FRAGMENT, "zoo", std::nullopt, __FILE__, __LINE__);
  library.def((name + "." + species.op + species.signature).c_str(),
              torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BoxedKernel>(
                  Species{species.op, {}, species.kernel, {}, {}}, switches, path)));
}

}  // namespace

std::vector<Specimen>& catalogue() {
  static std::vector<Specimen> specimens;
  return specimens;
}

bool plant(const Species& species) {
  define(species, "plain", {}, {});
  catalogue().push_back({species.op, "plain", "zoo::plain"});
  for (const Words& switches : species.sound) {
    const std::string name = c10::Join("_", switches);
    define(species, name, switches, {});
    catalogue().push_back({species.op, name, "zoo::" + name});
  }
  for (const Fault& fault : species.faults) {
    const std::string name = fault.name + (fault.path.name.empty() ? "" : "_" + fault.path.name);
    define(species, name, {fault.name}, fault.path);
    catalogue().push_back({species.op, name, "zoo::" + name, "zoo::plain", fault.causes,
                           fault.device, fault.needs_baseline});
  }
  return true;
}

bool list_twin(const std::string& op, const Fault& fault) {
  catalogue().push_back({op, fault.name, "faults::" + fault.name, "guardbit::" + op, fault.causes,
                         fault.device, fault.needs_baseline});
  return true;
}

}  // namespace guardbit::zoo
