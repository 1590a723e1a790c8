#include "kernels/cpu_target.h"

#include <strings.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>

#include "kernels/simd/targets.h"

// After the list of targets.
#include <hwy/targets.h>

namespace guardbit {
namespace {

const char* name_of(int64_t target) {
  return target == HWY_AVX3 ? "AVX512" : hwy::TargetName(target);
}

void apply_variable() {
  const char* wanted = std::getenv("GUARDBIT_CPU_TARGET");
  if (wanted == nullptr || *wanted == '\0') return;
  std::string names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if (strcasecmp(wanted, name_of(target)) == 0) return hwy::SetSupportedTargetsForTest(target);
    names.append(names.empty() ? "" : " or ").append(name_of(target));
  }
  throw std::invalid_argument("GUARDBIT_CPU_TARGET must be " + names + " on this CPU, got \"" +
                              wanted + '"');
}

}  // namespace

void select_cpu_target() { [[maybe_unused]] static const bool done = (apply_variable(), true); }

std::string cpu_target() {
  select_cpu_target();
  return name_of(hwy::SupportedAndGeneratedTargets().front());
}

}  // namespace guardbit
