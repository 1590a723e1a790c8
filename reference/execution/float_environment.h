// The processor's rounding mode and flush-to-zero switch, which belong to each thread.
#pragma once

#include <cfenv>

namespace guardbit::reference {

/// Sets them while it lives, by default to IEEE's: `torch.set_flush_denormal` must not reach a
/// reference.
class FloatEnvironment {
 public:
  explicit FloatEnvironment(const std::fenv_t* wanted = FE_DFL_ENV) {
    std::fegetenv(&outer_);
    std::fesetenv(wanted);
  }
  ~FloatEnvironment() { std::fesetenv(&outer_); }
  FloatEnvironment(const FloatEnvironment&) = delete;
  FloatEnvironment& operator=(const FloatEnvironment&) = delete;

  const std::fenv_t* outer() const { return &outer_; }

 private:
  std::fenv_t outer_{};
};

}  // namespace guardbit::reference
