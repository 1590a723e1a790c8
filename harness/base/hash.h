// Short, stable hashes of inputs, outputs and fingerprints.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace guardbit::harness {

class Hash {
 public:
  Hash& add(std::span<const std::byte> bytes);
  Hash& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  uint64_t value() const { return state_; }
  /// Sixteen hexadecimal digits.
  std::string hex() const;

 private:
  uint64_t state_ = 0;
};

}  // namespace guardbit::harness
