// From what was asked for to the cases that will run. Every command and the API start here.
#pragma once

#include <functional>

#include "harness/run/selection.h"

namespace guardbit::harness {

struct Request {
  Selection selection = {};
  std::optional<std::vector<Case>> cases = std::nullopt;  ///< In place of the selection's files.
  /// If given, the one case is an example that is also varied, under this seed.
  std::optional<uint64_t> variation_seed = std::nullopt;
  std::optional<std::string> device_kind = std::nullopt;  ///< Leaves out the cases for others.

  std::optional<std::string> kernel = std::nullopt;  ///< In place of each case's own.
  Names libraries = {};
  Names loaded = {};  ///< The user's kernels, which take the bundled cases as their own.
  std::vector<Case> declared = {};  ///< Those of loaded kernels that have their own references.
  bool with_bundled = false;
  bool is_for_ggml = false;  ///< The bundled cases are then those of ggml's ops.
  std::optional<std::filesystem::path> baselines = std::nullopt;

  Names dtypes = {};
  Json limits = {};                             ///< The kernel's, as Supports reads them; or null.
  std::function<void(Case&)> adjust = nullptr;  ///< Changes each case's settings, and so its id.
};

struct Plan {
  std::vector<Case> cases;  ///< For all shards together. There may be none.
  /// All that there are for these kernels, before any is left out by a filter, a tier or a dtype.
  std::vector<Case> existing;
  /// Variations on which the reference itself fails, each with the reason.
  std::vector<std::pair<Case, std::string>> left_out;
};

/// A request that cannot be carried out is a UsageError.
Plan plan(const Request& request);

/// The op that "mine::linear", "mine::fast.linear" or "linear" is named after, if any.
std::optional<std::string> op_named_by(const std::string& kernel);

/// Whether a kernel's name, as a user spells it, is one of these.
bool is_among(const std::string& kernel, const Names& loaded);

/// The cases with the kernels that the request asks for.
std::vector<Case> with_kernels(std::vector<Case> cases, const Request& request);

}  // namespace guardbit::harness
