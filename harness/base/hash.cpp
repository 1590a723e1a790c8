#include <fmt/format.h>

#include "harness/base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace guardbit::harness {

Hash& Hash::add(std::span<const std::byte> bytes) {
  state_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), state_);
  return *this;
}

std::string Hash::hex() const { return fmt::format("{:016x}", state_); }

}  // namespace guardbit::harness
