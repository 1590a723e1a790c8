#include <catch2/catch_test_macros.hpp>

#include <cstdlib>

#include "harness/verdict/judge.h"

using namespace guardbit::harness;

// Small outputs are where chance is most likely to cross a statistical limit.
TEST_CASE("sound kernels raise no false alarm on small cases, seed after seed", "[seeds]") {
  const char* const asked = std::getenv("GUARDBIT_SEEDS");
  const uint64_t seeds = asked != nullptr ? std::stoul(asked) : 3;
  const auto cpu = open_subject("cpu");
  for (const Case& c : load_cases({GUARDBIT_SOURCE_DIR "/tests/cases/small.json"})) {
    for (uint64_t seed = 1; seed <= seeds; ++seed) {
      const Result result = verify(c, *cpu, seed);
      INFO(c.id << " --seed " << seed << ": " << to_text(result.findings));
      CHECK(result.status == Status::kPass);
    }
  }
}
