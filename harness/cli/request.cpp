#include <fmt/format.h>
#include <iostream>

#include "harness/cases/node.h"
#include "harness/cli/commands.h"
#include "harness/probes/ggml/node_mapping.h"

namespace guardbit::harness {

RunOptions fitted_to_devices(RunOptions options) {
  options.is_for_ggml = std::ranges::any_of(options.devices, is_ggml_device);
  if (!options.is_for_ggml) return options;
  if (!std::ranges::all_of(options.devices, is_ggml_device))
    throw UsageError("ggml's devices have cases of their own; run them apart from the others");
  if (options.kernel || !options.libraries.empty())
    throw UsageError("ggml's devices run ggml's own kernels, and none that is loaded or named");
  if (std::optional<std::string>& op = options.selection.op;
      op && !lowercase(*op).starts_with(kGgml)) {
    const NodeMapping* const mapping = mapping_of_node(*op);
    op = mapping != nullptr ? mapping->op : kGgml + "_" + *op;
  }
  return options;
}

Request request_of(const RunOptions& options, Names loaded) {
  Request request = static_cast<const Request&>(options);
  request.loaded = std::move(loaded);
  if (options.supports) request.limits = parse_json(*options.supports, "--supports");
  if (options.contract) {
    request.adjust = [settings = Json{{"contract", parse_json(*options.contract, "--contract")}}](
                         Case& c) { amend(c, Node(settings, "--contract")); };
  }
  return request;
}

Plan announced_plan(const Request& request, const std::string& list) {
  Plan planned = plan(request);
  std::set<std::pair<std::string, std::string>> said;
  for (const Case& c : planned.existing) {
    if (c.substituted && !request.kernel && said.emplace(c.kernel, c.op).second)
      std::cout << printable(fmt::format("Verifying {} as {}\n", c.kernel, c.op));
  }
  if (!planned.cases.empty()) return planned;
  throw UsageError(fmt::format("nothing is selected, out of {}; `{}` shows their ids",
                               counted(std::ssize(ids_of(planned.existing)), "case"), list));
}

}  // namespace guardbit::harness
