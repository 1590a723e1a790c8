// What a backend of ggml's rounds, and where it is known to fail, as a file of rules.
#pragma once

#include <filesystem>

#include "ggml/adapter.h"
#include "harness/probes/subject.h"

namespace guardbit::harness {

/// It names a file that is used in place of the backend's bundled one.
inline constexpr const char* kGgmlContractVariable = "GUARDBIT_GGML_CONTRACT";

class BackendContract {
 public:
  /// Everything in float32.
  BackendContract() = default;
  /// A malformed file is a UsageError.
  BackendContract(const std::filesystem::path& file, const ggml::Device& device);

  /// All that the rules for such a call say, together.
  DeviceTerms terms(const Op& op, const Inputs& inputs) const;

 private:
  struct Condition {
    std::string name;  // Of a size or a scalar argument.
    std::vector<Json> among = {};
    int64_t min = 0;
    int64_t max = INT64_MAX;
    std::optional<int64_t> not_multiple_of = std::nullopt;
  };
  struct Rule {
    std::string op;
    std::vector<Condition> conditions;
    DeviceTerms terms;
  };

  static Condition read_condition(const std::string& name, const Node& node, const Op& op);
  void add_rules(const Node& node, const ggml::Device& device);

  std::vector<Rule> rules_;
};

}  // namespace guardbit::harness
