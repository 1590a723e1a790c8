// Catch2 matchers. When one fails, its message is guardbit's report.
//
//   CHECK_THAT(my_linear(x, w), MatchesReference("linear", {x, w}));
//   CHECK_THAT(my_linear, Implements("linear"));
#pragma once

#include <catch2/catch_tostring.hpp>
#include <catch2/matchers/catch_matchers_templated.hpp>

#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "harness/api.h"

/// A failure shows a tensor's dtype and shape; its elements would bury the report.
template <>
struct Catch::StringMaker<at::Tensor> {
  static std::string convert(const at::Tensor& tensor) {
    return tensor.defined() ? c10::str(tensor.scalar_type(), tensor.sizes()) : "undefined";
  }
};

/// Catch2 would print a function as 1.
template <typename Return, typename... Parameters>
struct Catch::StringMaker<Return(Parameters...)> {
  static std::string convert(Return (*)(Parameters...)) { return "the function"; }
};

namespace guardbit {
namespace detail {

using Results = std::vector<at::Tensor>;

inline Results results_of(const at::Tensor& result) { return {result}; }
inline Results results_of(const Results& results) { return results; }
template <typename... Each>
Results results_of(const std::tuple<Each...>& results) {
  return std::apply([](const auto&... each) { return Results{each...}; }, results);
}

// What holds the value of a parameter while the kernel runs.
template <typename Parameter, typename Plain = std::remove_cvref_t<Parameter>>
using Holder = std::conditional_t<
    std::is_same_v<Plain, at::IntArrayRef>, std::vector<int64_t>,
    std::conditional_t<std::is_same_v<Plain, std::string_view>, std::string, Plain>>;

template <typename Return, typename... Parameters>
harness::Kernel kernel_of(const std::function<Return(Parameters...)>& function,
                          const harness::Op& op) {
  if (sizeof...(Parameters) != op.arguments.size()) {
    throw harness::UsageError(c10::str(op.name, " has ", op.arguments.size(),
                                       " arguments, but the kernel takes ", sizeof...(Parameters)));
  }
  return {.call = [function](const std::vector<c10::IValue>& values, const harness::Json&) {
    auto next = values.begin();
    std::tuple<Holder<Parameters>...> held{next++->to<Holder<Parameters>>()...};
    if constexpr (std::is_void_v<Return>) {
      std::apply(function, held);
      return Results();
    } else {
      return results_of(std::apply(function, held));
    }
  }};
}

class ReportingMatcher : public Catch::Matchers::MatcherGenericBase {
 public:
  explicit ReportingMatcher(harness::VerifyOptions options) : options_(std::move(options)) {}

 protected:
  bool keep(const harness::Report& report) const {
    text_ = report.text;
    return report.passed();
  }

  harness::VerifyOptions options_;
  mutable std::string text_;
};

}  // namespace detail

/// Matches a tensor, or a tuple or vector of them, that is a right result for the op's `inputs`.
class MatchesReference : public detail::ReportingMatcher {
 public:
  using ReportingMatcher::ReportingMatcher;
  MatchesReference(std::string op, std::vector<c10::IValue> inputs)
      : ReportingMatcher({.op = std::move(op), .inputs = std::move(inputs)}) {}

  template <typename Outputs>
  bool match(const Outputs& outputs) const {
    return keep(harness::judge_tensors(detail::results_of(outputs), options_));
  }
  std::string describe() const override {
    return "matches the reference of " + options_.op + "\n" + text_;
  }
};

/// Matches a kernel that passes the op's cases: a dispatcher op's name, or a function or lambda
/// whose parameters are the op's arguments.
class Implements : public detail::ReportingMatcher {
 public:
  using ReportingMatcher::ReportingMatcher;
  explicit Implements(std::string op) : ReportingMatcher({.op = std::move(op)}) {}

  template <typename Subject>
  bool match(const Subject& subject) const {
    if constexpr (std::is_convertible_v<Subject, std::string>) {
      return keep(harness::verify_kernel(subject, options_));
    } else {
      const harness::Kernel kernel =
          detail::kernel_of(std::function(subject), harness::find_op(options_.op));
      return keep(harness::verify_kernel("the given function", options_, &kernel));
    }
  }
  std::string describe() const override { return "implements " + options_.op + "\n" + text_; }
};

}  // namespace guardbit
