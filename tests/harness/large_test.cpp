// The shortcuts that large calls take must still catch what a whole verdict would.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cmath>

#include "harness/verdict/judge.h"
#include "harness/verdict/sample.h"

using namespace guardbit::harness;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
namespace reference = guardbit::reference;

namespace {

using Fault = std::function<double(int64_t row, int64_t column, double right)>;

const Fault kSound = [](int64_t, int64_t, double right) { return right; };
const Json kNoOptions = Json::object();

// A linear of one term, so that every right output is plain to see.
struct Outer {
  int64_t rows;
  int64_t columns;
  std::function<double(int64_t)> x = [](int64_t i) { return 1 + i % 97; };

  static double w(int64_t j) { return 1 + j % 89; }

  Inputs inputs() const {
    const auto column = [](int64_t count, const std::function<double(int64_t)>& value) {
      return HostTensor::generate(DType::kBFloat16, {count, 1},
                                  [&](int64_t i, int64_t) { return value(i); });
    };
    return {{{"x", column(rows, x)}, {"w", column(columns, w)}}};
  }

  Tensors outputs(const Fault& fault) const {
    return {HostTensor::generate(DType::kBFloat16, {rows, columns},
                                 [&](int64_t i, int64_t j) { return fault(i, j, x(i) * w(j)); })};
  }

  std::string sampled_findings(const Tensors& given) const {
    const Inputs in = inputs();
    Observation seen;
    seen.outputs = given;
    return to_text(judge_sample({find_op("linear"), in, kNoOptions, {reference::kBFloat16}}, seen,
                                /*stride=*/7,
                                [](const Observation& part, const Oracle& oracle, bool) {
                                  return run_checks(part, {oracle});
                                })
                       .findings);
  }
  std::string sampled_findings(const Fault& fault) const {
    return sampled_findings(outputs(fault));
  }
};

}  // namespace

TEST_CASE("a sample catches a NaN anywhere, a wrong edge, and a wrong tile") {
  const Outer call{60, 40};
  CHECK(call.sampled_findings(kSound) == "[]");
  for (int64_t row = 0; row < call.rows; ++row) {
    CAPTURE(row);
    CHECK_THAT(call.sampled_findings([&](int64_t i, int64_t j, double right) {
      return i == row && j == 17 ? NAN : right;
    }),
               ContainsSubstring("out[" + std::to_string(row) + ", 17] is nan"));
    CHECK(call.sampled_findings([&](int64_t i, int64_t j, double right) {
      return i >= row && i < row + 7 && j / 8 == 2 ? right * 0.98 : right;
    }) != "[]");
  }
  CHECK_THAT(call.sampled_findings(
                 [](int64_t i, int64_t, double right) { return i == 59 ? right / 2 : right; }),
             ContainsSubstring("all in row 59"));
  CHECK_THAT(call.sampled_findings(
                 [](int64_t, int64_t j, double right) { return j == 39 ? right / 2 : right; }),
             ContainsSubstring(", 39]"));
}

TEST_CASE("a sample takes in a lone output that is huge or zero") {
  for (const double wrong : {1e30, 0.0}) {
    CHECK_THAT(Outer(60, 40).sampled_findings([&](int64_t i, int64_t j, double right) {
      return i == 31 && j == 3 ? wrong : right;
    }),
               ContainsSubstring("out[31, 3]"));
  }
}

TEST_CASE("among many rows that are rightly NaN, a sample finds one that is wrong") {
  const Outer call{200, 8, [](int64_t i) { return i % 2 == 1 ? NAN : 3; }};
  CHECK(call.sampled_findings(kSound) == "[]");
  CHECK_THAT(
      call.sampled_findings([](int64_t i, int64_t, double right) { return i == 193 ? 1 : right; }),
      ContainsSubstring("finite but should not be, all in row 193"));
  CHECK_THAT(call.sampled_findings(
                 [](int64_t i, int64_t, double right) { return i == 194 ? NAN : right; }),
             ContainsSubstring("all in row 194"));
}

TEST_CASE("a sample does not pass an output that has too few rows") {
  CHECK_THAT(Outer(60, 40).sampled_findings(Outer(59, 40).outputs(kSound)),
             ContainsSubstring("placement"));
}

TEST_CASE("a call that is too large to judge whole says so, and a small one does not") {
  const auto judge = [](const Outer& call, const Fault& fault) {
    Case c;
    c.op = "linear";
    c.given = std::make_shared<Inputs>(call.inputs());
    return judge_outputs(c, call.outputs(fault), std::nullopt);
  };
  CHECK(judge({60, 40}, kSound).notes.empty());
  const Result result = judge({8200, 4100}, [](int64_t i, int64_t j, double right) {
    return i == 4001 && j == 77 ? INFINITY : right;
  });
  CHECK(result.status == Status::kWrong);
  CHECK_THAT(to_text(result.findings),
             ContainsSubstring("1 of") && ContainsSubstring("out[4001, 77]"));
  CHECK_THAT(result.notes.at(0),
             StartsWith("too large to judge whole") && ContainsSubstring("one in 3"));
}

TEST_CASE("a reference that takes its rows in tiles puts each in its place") {
  const Op& op = find_op("route");
  const Inputs all = op.generate(
      {DType::kFloat32, "peaked", {{"t", 2100}, {"U", 24}, {"E", 64}}, {}, reference::Random(0)});
  const Inputs last = slice(op, all, "t", 2000, 2100);
  const Json options = {{"scoring", "sigmoid"}};
  const Oracle tiled(op, all, options, {});
  const Oracle whole(op, last, options, {});
  const reference::Array& ids = tiled.outputs()[0];
  CHECK(ids.distinct);
  REQUIRE(!whole.outputs()[0].open_choices.empty());
  for (const auto& [index, choices] : whole.outputs()[0].open_choices)
    CHECK(ids.open_choices.at(2000 * 24 + index) == choices);
  CHECK(std::ranges::equal(std::span(tiled.outputs()[1].data).last(100 * 24),
                           whole.outputs()[1].data, {}, &reference::Tracked::radius,
                           &reference::Tracked::radius));
}
