// A failure in one safetensors file: a dump, with the rest as JSON in its metadata. It holds no
// code.
#pragma once

#include <filesystem>

#include "harness/run/repro/failure.h"
#include "harness/run/runner.h"

namespace guardbit::harness {

struct Bundle {
  Failure failure;
  /// Of these it keeps the device and its fingerprint, the seed, and the kernel's limits, origin
  /// and libraries.
  RunSettings settings;
};

void write_bundle(const Bundle& bundle, const std::filesystem::path& file);

/// A file that is no bundle, or a damaged or newer one, is a UsageError that says why.
Bundle read_bundle(const std::filesystem::path& file);

/// The inputs, each with the strides and offset that the kernel saw.
Inputs inputs_as_laid_out(const Case& c);

}  // namespace guardbit::harness
