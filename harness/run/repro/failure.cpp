#include "harness/run/repro/failure.h"

#include "harness/cases/inputs.h"

namespace guardbit::harness {

Failure failure_of(const Case& c, uint64_t seed, const Result& result) {
  Failure failure{c, {}, result};
  failure.c.given = std::make_shared<Inputs>(make_inputs(c, seed));
  failure.c.inputs.clear();
  failure.c.draw.reset();
  failure.c.arguments = Json::object();
  failure.c.expect.fail.reset();
  failure.c.extras = {};
  if (!std::filesystem::exists(c.extras.outputs_file)) return failure;
  Dump saved = read_dump(c.extras.outputs_file);
  for (const OutputSpec& spec : op_of(c).outputs) {
    if (saved.tensors.contains(spec.name))
      failure.outputs.push_back(std::move(saved.tensors[spec.name]));
  }
  return failure;
}

}  // namespace guardbit::harness
