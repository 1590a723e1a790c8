#include "kernels/cpu_target.h"

#include <strings.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "kernels/simd/targets.h"

// After the list of targets.
#include <hwy/targets.h>

namespace guardbit {
namespace {

struct Target {
  const char* name;
  int64_t highway;
  bool bf16_products = false;
};

// The best first.
std::vector<Target> runnable_targets() {
  std::vector<Target> targets;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
#ifdef __x86_64__
    if (target == HWY_AVX3 && __builtin_cpu_supports("avx512bf16"))
      targets.push_back({"AVX512BF16", target, true});
#endif
    targets.push_back({target == HWY_AVX3 ? "AVX512" : hwy::TargetName(target), target});
  }
  return targets;
}

Target choose_target() {
  const std::vector<Target> targets = runnable_targets();
  const char* wanted = std::getenv("GUARDBIT_CPU_TARGET");
  if (wanted == nullptr || *wanted == '\0') return targets.front();
  std::string names;
  for (const Target& target : targets) {
    if (strcasecmp(wanted, target.name) == 0) {
      hwy::SetSupportedTargetsForTest(target.highway);
      return target;
    }
    names.append(names.empty() ? "" : " or ").append(target.name);
  }
  throw std::invalid_argument("GUARDBIT_CPU_TARGET must be " + names + " on this CPU, got \"" +
                              wanted + '"');
}

const Target& target_in_use() {
  static const Target target = choose_target();
  return target;
}

}  // namespace

void select_cpu_target() { target_in_use(); }

std::string cpu_target() { return target_in_use().name; }

bool has_bf16_products() { return target_in_use().bf16_products; }

}  // namespace guardbit
