// The inputs that a sweep or a search may give one kernel.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/cases/supports.h"

namespace guardbit::harness {

struct Scalar {
  std::string name;
  Json example;  ///< A floating-point number, an integer or a flag.
  std::optional<std::array<double, 2>> range = std::nullopt;
  bool is_declared = false;  ///< Whether the user gave that range.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Scalar, name, example, range, is_declared)

/// What can vary. The Python package works it out for a traced op.
struct Variables {
  Sizes steps;  ///< The sizes that vary, each with what the reference needs it to be a multiple of.
  bool sizes_are_declared = true;  ///< Otherwise they were inferred.
  std::vector<Scalar> scalars;
  bool has_indices = false;
  bool indices_are_declared = true;
  std::vector<Names> logarithms;  ///< Groups of arguments that are all -inf in an empty state.
  bool ignores_autocast = false;  ///< Whether the reference does, so that a kernel must.
  Names notes;                    ///< Why something stays as given.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Variables, steps, sizes_are_declared, scalars,
                                                has_indices, indices_are_declared, logarithms,
                                                ignores_autocast, notes)

struct Domain : Variables {
  /// A drawn case starts as one of these, which give its dtype, options, contract and settings.
  std::vector<Case> templates;
  std::vector<Case> known_failures;
  Names families;
  Names layouts;  ///< The named ones that the kernel has passed.
  Supports supports;
};

/// The same for the cases of one kernel, op and, for a traced op, dtype.
inline Names kernel_key(const Case& c) { return {c.kernel, c.op, c.own_op ? c.dtype : ""}; }
/// The cases, grouped by that key.
std::vector<std::vector<Case>> by_kernel(const std::vector<Case>& cases);

/// The domain around one of those lists. Unless it `infers`, it holds only what a sweep may vary.
/// It may have no template.
Domain domain_of(const std::vector<Case>& cases, const Json& supports, bool infers);

/// The op of the cases that are drawn around a traced example.
std::shared_ptr<const Op> op_for_draws(const Case& example, bool infers);

}  // namespace guardbit::harness
