// Kernels that a loaded Python file declares, each with its reference and inputs. Only a worker can
// run that code, so the command asks one whenever it needs a graph or an example.
#pragma once

#include <functional>

#include "harness/run/plan.h"
#include "harness/run/worker.h"

namespace guardbit::harness {

struct Declaration {
  std::vector<Case> examples;  ///< One for each dtype.
  Json settings;               ///< As amend() takes them.
  Json supports;
  Names not_judged;
};

/// In a worker. `make` is called when the kernel is first needed.
void declare_kernel(const std::string& name, std::function<Declaration()> make);
Names declared_kernels();
/// In a worker: what the command asked of one of those.
Json answer_about_declared(const Json& question);
/// In a worker: the case with its op, if its kernel is one of those.
Case with_declared_op(Case c);

struct DeclaredCases {
  std::vector<Case> cases;
  std::map<std::string, Json> supports_of;  ///< By kernel.
  Names not_judged;
};

/// The cases of the kernels that a worker's libraries declare, as far as the request asks for them.
/// They keep the worker, and put questions to it.
DeclaredCases plan_declared(const std::shared_ptr<Worker>& worker, const Request& request,
                            uint64_t seed);

}  // namespace guardbit::harness
