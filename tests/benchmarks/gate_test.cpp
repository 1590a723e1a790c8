#include "benchmarks/gate.h"

#include <catch2/catch_test_macros.hpp>

#include "harness/base/paths.h"

namespace guardbit::bench {
namespace {

harness::DeviceInfo cpu_named(const std::string& model) {
  return {"cpu", "cpu", {{"cpu", model}}, /*has_bfloat16=*/true, /*tensor_core=*/std::nullopt};
}

Outcome timed(double ratio, int64_t peak_bytes = 1000, std::optional<double> spread = 0.02) {
  Outcome outcome;
  outcome.id = "op/speed";
  outcome.kernel = "ours";
  outcome.options = {{"chunk_size", "disabled"}};
  outcome.timing = {.peak_bytes = peak_bytes,
                    .peers = {{.name = "theirs", .ratio = {ratio, spread, 1e-3}}}};
  return outcome;
}

// A folder whose baseline is a ratio of 2 and 1000 bytes, on the CPU "a".
struct Baselines {
  Baselines() { accept(timed(2)); }

  void accept(const Outcome& outcome, const std::string& model = "a") const {
    Gate(folder / "baselines", cpu_named(model)).accept({outcome});
  }
  Outcome judged(Outcome outcome, const std::string& model = "a") const {
    Gate(folder / "baselines", cpu_named(model)).judge(outcome);
    return outcome;
  }

  harness::ScratchFolder folder;
};

TEST_CASE_METHOD(Baselines, "of the four verdicts on speed, only slower fails") {
  for (const auto& [outcome, status] : {std::pair{timed(2), Status::kSame},
                                        {timed(2.5), Status::kFaster},
                                        {timed(1.6), Status::kSlower},
                                        {timed(1.6, 1000, 0.3), Status::kTooNoisy},
                                        {timed(0.1, 1000, std::nullopt), Status::kTooNoisy}}) {
    CHECK(judged(outcome).status == status);
    CHECK(exit_status({judged(outcome)}, true) == (status == Status::kSlower ? 1 : 0));
  }
  CHECK(judged(timed(1.6)).findings.at(0).message ==
        "2.000× → 1.600× the speed of theirs: time +25.0%, from +21.5% to +28.6%; the peer's own "
        "time +0.0%");
}

TEST_CASE_METHOD(Baselines, "a slowdown must be larger than the change in the peer's own time") {
  for (const auto& [ratio, status] : {std::pair{1.6, Status::kTooNoisy}, {1.2, Status::kSlower}}) {
    Outcome outcome = timed(ratio);
    outcome.timing->peers[0].ratio.peer_seconds *= 1.25;
    CHECK(judged(outcome).status == status);
  }
}

TEST_CASE_METHOD(Baselines, "more than 1% more memory fails, whatever the noise") {
  CHECK(judged(timed(2, 500)).status == Status::kSame);
  CHECK(judged(timed(2, 1010)).status == Status::kSame);
  CHECK(judged(timed(2, 1011, std::nullopt)).status == Status::kMoreMemory);
  CHECK(judged(timed(1, 1050)).findings.size() == 2);
  accept(timed(2, 0));
  CHECK(judged(timed(2, 1)).status == Status::kMoreMemory);
}

TEST_CASE_METHOD(Baselines, "a changed default is reported as that, and not as a slowdown") {
  Outcome chunked = timed(1, 100);
  chunked.options["chunk_size"] = 8192;
  const Outcome outcome = judged(chunked);
  CHECK(outcome.status == Status::kOptionsChanged);
  REQUIRE(outcome.findings.size() == 1);
  CHECK(outcome.findings[0].message ==
        "chunk_size: disabled → 8192; peak memory: 1000 → 100 bytes (-90.0%)");
  CHECK(exit_status({outcome}, false) == 0);
  CHECK(exit_status({outcome}, true) == 1);

  chunked.timing->peak_bytes = 2000;
  CHECK(judged(chunked).status == Status::kMoreMemory);

  Outcome with_new_option = timed(1);
  with_new_option.options["tile"] = 64;
  CHECK(judged(with_new_option).status == Status::kSlower);
}

TEST_CASE_METHOD(Baselines, "each machine has its own record, and is not held to another's") {
  CHECK(judged(timed(1, 5000), "b").status == Status::kNotCompared);
  CHECK(exit_status({judged(timed(1, 5000), "b")}, true) == 0);
  accept(timed(1), "b");
  CHECK(judged(timed(1), "b").status == Status::kSame);
  CHECK(judged(timed(1), "a").status == Status::kSlower);
}

TEST_CASE_METHOD(Baselines, "a ratio to another peer is not compared") {
  Outcome outcome = timed(1);
  outcome.timing->peers[0].name = "another";
  CHECK(judged(outcome).status == Status::kNotCompared);
}

TEST_CASE_METHOD(Baselines, "accepting on a busy machine takes the memory and keeps the ratio") {
  accept(timed(0.5, 2000, std::nullopt));
  CHECK(judged(timed(2, 2000)).status == Status::kSame);
  CHECK(judged(timed(1, 2000)).status == Status::kSlower);
}

}  // namespace
}  // namespace guardbit::bench
