// Findings name rows as the kernel's caller numbers them, also when only a sample was judged.
#pragma once

#include "reference/array.h"

namespace guardbit::harness {

/// While it lives, this thread's checks take row i of an output to be row rows[i] of the call.
class SampledRows {
 public:
  explicit SampledRows(const reference::Indices& rows);
  ~SampledRows();
  SampledRows(const SampledRows&) = delete;
  SampledRows& operator=(const SampledRows&) = delete;

  static bool in_force();
  static int64_t number_of(int64_t row);

 private:
  const reference::Indices* before_;
};

}  // namespace guardbit::harness
