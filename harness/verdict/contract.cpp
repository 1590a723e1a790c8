#include "harness/verdict/contract.h"

#include <algorithm>

namespace guardbit::harness {

reference::Contract contract_for(DType working, const ContractChanges& changes,
                                 const std::optional<std::string>& device_core) {
  const auto core_named = [](const std::optional<std::string>& name) {
    const auto core =
        std::ranges::find(reference::kTensorCores, name.value_or(""), &reference::TensorCore::name);
    return core == reference::kTensorCores.end() ? std::nullopt : std::optional(*core);
  };
  reference::Contract contract{.working = format_of(working),
                               .tensor_core = core_named(device_core),
                               .tf32 = changes.tf32,
                               .rounding_points = changes.may_round,
                               .promote_every = changes.promote_every,
                               .wide_core = core_named(device_core.value_or("hopper"))};
  const std::string name = changes.accumulator.value_or("");
  contract.fp8_promote_every = changes.promote_every;
  if (name.ends_with("fp8")) contract.fp8_core = core_named(name);
  if (name.empty() && device_core) {
    contract.fp8_core = core_named(*device_core + "-fp8");
    // As CUTLASS and DeepGEMM do. Without that, a long sum could lose whole tiles and pass.
    if (changes.promote_every == 0) contract.fp8_promote_every = 128;
  }
  if (name == "bfloat16" || name == "float16") {
    contract.narrow_accumulator = format_of(parse_dtype(name));
  } else if (name == "int32") {
    contract.integer_sums = true;
  } else if (!name.empty()) {
    contract.tensor_core = core_named(name);
  }
  return contract;
}

}  // namespace guardbit::harness
