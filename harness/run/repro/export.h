// Turns a bundle into a permanent case, or into what a bug report needs.
#pragma once

#include <filesystem>
#include <string>

#include "harness/run/repro/bundle.h"

namespace guardbit::harness {

/// Writes a case file, and its inputs beside it. The case runs the kernel of `ran`, or if that is
/// null the op's own. Returns the case file.
std::filesystem::path write_case(const Bundle& bundle, const Result* ran,
                                 const std::filesystem::path& folder);

/// Writes report.md and, unless the op takes a model, repro.py or repro.c. Returns the files.
Names write_report(const Bundle& bundle, const std::filesystem::path& folder);

/// A script that needs only PyTorch and the kernel, and fails for as long as the fault is there.
std::string script_of(const Bundle& bundle);

}  // namespace guardbit::harness
