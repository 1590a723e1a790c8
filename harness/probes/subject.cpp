#include "harness/probes/subject.h"

#include <algorithm>

namespace guardbit::harness {

ContractChanges DeviceTerms::added_to(ContractChanges contract) const {
  for (const std::string& point : may_round) {
    if (std::ranges::count(contract.may_round, point) == 0) contract.may_round.push_back(point);
  }
  return contract;
}

std::unique_ptr<Subject> open_subject(const std::string& device) {
  return is_ggml_device(device) ? open_ggml_subject(device) : open_torch_subject(device);
}

}  // namespace guardbit::harness
