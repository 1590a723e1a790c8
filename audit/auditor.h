// Runs the audit's kernels as it would a user's, on the bundled cases.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "audit/kernels/catalogue.h"
#include "harness/run/worker.h"

namespace guardbit::audit {

struct Settings {
  uint64_t first_seed = harness::kDefaultSeed;
  uint64_t seeds = 1;
  bool rules = true;  ///< Whether to try the common rules, on the first seed.
  bool python_subject = false;
  bool causes = true;  ///< Whether to score the causes, on the first seed.
  harness::Names libraries;
};

enum class CauseScore { kNotScored, kRight, kUnknown, kWrong };

/// The common rules that object to a kernel.
struct Objections {
  std::set<std::string> on_normal_inputs;
  std::set<std::string> on_all_inputs;
};

struct Outcome {
  AuditedKernel tested;
  /// The checks that failed first: they caught a fault, or rejected a sound kernel.
  harness::Names checks = {};
  /// Each seed on which a fault survived, or each case that rejected a sound kernel.
  harness::Names problems = {};
  harness::Sizes ordinary_sizes = {};
  Objections rules = {};
  /// Of a quantised product: those of kQuantizedRules that object.
  std::optional<std::set<std::string>> quantized_rules = std::nullopt;
  CauseScore cause = CauseScore::kNotScored;
  std::string named_cause = {};
  std::string wrong_cause = {};  ///< The case that named it, and what it said.
};

class Auditor {
 public:
  explicit Auditor(Settings settings);

  Outcome audit(const AuditedKernel& tested);

 private:
  bool explains(const AuditedKernel& fault) const {
    return settings_.causes && !fault.causes.empty();
  }
  std::vector<harness::Case> cases_for(const AuditedKernel& tested) const;
  harness::Result run(const harness::Case& c, const std::string& device, uint64_t seed);
  const harness::Result& run_once(harness::Case c, const std::string& kernel,
                                  const std::string& device, uint64_t seed);
  harness::Result run_fault(const harness::Case& c, const AuditedKernel& fault, uint64_t seed);
  void try_quantized_rules(const std::vector<harness::Case>& cases, Outcome& outcome);
  void audit_sound(uint64_t seed, const std::vector<harness::Case>& cases, Outcome& outcome);
  void audit_fault(uint64_t seed, std::vector<harness::Case>& cases, Outcome& outcome);

  Settings settings_;
  std::vector<harness::Case> bundled_;
  std::map<std::string, std::unique_ptr<harness::Worker>> workers_;  // By device.
  /// Of sound kernels, by case, kernel, device and seed.
  std::map<std::tuple<std::string, std::string, std::string, uint64_t>, harness::Result> results_;
};

}  // namespace guardbit::audit
