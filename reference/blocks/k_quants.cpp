#include "reference/blocks/k_quants.h"

#include <algorithm>
#include <cmath>

namespace guardbit::reference {
namespace {

// Q4_K and Q5_K start with the units of the scales and of the offsets, and 12 bytes of multiples.
// Q5_K then has 32 bytes of high bits. Q6_K has its nibbles, high bits, multiples and unit.
constexpr int64_t kMultiples = 4;
constexpr int64_t kHeader = 16;
constexpr int64_t kQ6HighBits = 128;
constexpr int64_t kQ6Multiples = 192;
constexpr int64_t kQ6Unit = 208;

// Each of the 16 multiples has 6 bits. `n` is a block's number, plus 8 for its offset.
int read_multiple(std::span<const uint8_t> bytes, int64_t n) {
  const int first = bytes[n % 4 + n / 8 * 4];
  if (n % 8 < 4) return first & 63;
  return (bytes[8 + n % 4] >> (n / 8 * 4) & 15) | (first >> 6 << 4);
}

void write_multiple(std::span<uint8_t> bytes, int64_t n, int multiple) {
  bytes[n % 4 + n / 8 * 4] |= n % 8 < 4 ? multiple : multiple >> 4 << 6;
  if (n % 8 >= 4) bytes[8 + n % 4] |= (multiple & 15) << (n / 8 * 4);
}

}  // namespace

int64_t super_block_bytes(Packing packing) {
  return packing == Packing::kQ4K ? 144 : packing == Packing::kQ5K ? 176 : 210;
}

int64_t low_bits_place(Packing packing, int64_t k) {
  if (packing == Packing::kQ6K) return 8 * (k / 128 * 64 + k % 64) + k % 128 / 64 * 4;
  const int64_t start = kHeader + (packing == Packing::kQ5K ? 32 : 0);
  return 8 * (start + k / 64 * 32 + k % 32) + k % 64 / 32 * 4;
}

int64_t high_bits_place(Packing packing, int64_t k) {
  if (packing == Packing::kQ6K) return 8 * (kQ6HighBits + k / 128 * 32 + k % 32) + k % 128 / 32 * 2;
  return 8 * (kHeader + k % 32) + k / 32;
}

ScaleAndOffset read_sub_block(Packing packing, std::span<const uint8_t> super_block,
                              int64_t block) {
  if (packing == Packing::kQ6K) {
    return {read_float16(super_block.subspan(kQ6Unit)) *
            static_cast<int8_t>(super_block[kQ6Multiples + block])};
  }
  const auto multiples = super_block.subspan(kMultiples);
  return {read_float16(super_block) * read_multiple(multiples, block),
          read_float16(super_block.subspan(2)) * read_multiple(multiples, 8 + block)};
}

void write_sub_blocks(Packing packing, std::span<const ScaleAndOffset> blocks,
                      std::span<uint8_t> super_block) {
  const auto store = [&](double ScaleAndOffset::* part, int64_t unit_at, double most, auto write) {
    double largest = 0;
    for (const ScaleAndOffset& block : blocks) largest = std::max(largest, std::abs(block.*part));
    const double unit = kFloat16.round(std::min(largest / most, kFloat16.max()));
    write_float16(unit, super_block.subspan(unit_at));
    for (int64_t n = 0; unit > 0 && n < std::ssize(blocks); ++n)
      write(n, static_cast<int>(std::clamp(std::round(blocks[n].*part / unit), -most, most)));
  };
  if (packing == Packing::kQ6K) {
    return store(&ScaleAndOffset::scale, kQ6Unit, 127,
                 [&](int64_t n, int multiple) { super_block[kQ6Multiples + n] = multiple; });
  }
  const auto multiples = super_block.subspan(kMultiples);
  store(&ScaleAndOffset::scale, 0, 63, [&](int64_t n, int x) { write_multiple(multiples, n, x); });
  store(&ScaleAndOffset::offset, 2, 63,
        [&](int64_t n, int x) { write_multiple(multiples, 8 + n, x); });
}

double read_float16(std::span<const uint8_t> bytes) {
  const int exponent = bytes[1] >> 2 & 31;
  const int fraction = (bytes[1] & 3) << 8 | bytes[0];
  const double special = fraction == 0 ? kInfinity : NAN;
  const double size = (exponent == 0 ? 2 * fraction : 1024 + fraction) * pow2(exponent - 25);
  return (exponent == 31 ? special : size) * (bytes[1] < 128 ? 1 : -1);
}

void write_float16(double x, std::span<uint8_t> bytes) {
  int bits = std::isnan(x) ? 0x7E00 : 0x7C00;
  if (std::isfinite(x)) {
    bits =
        (std::max(exponent_of(x) + 14, 0) << 10) + static_cast<int>(std::abs(x) / kFloat16.ulp(x));
  }
  bytes[0] = bits & 0xFF;
  bytes[1] = (bits >> 8) + (std::signbit(x) ? 128 : 0);
}

}  // namespace guardbit::reference
