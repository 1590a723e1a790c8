// GGUF's Q4_K, Q5_K and Q6_K. The scales of 256 values are small integers, with a float16 unit.
#pragma once

#include <cstdint>
#include <span>

#include "reference/blocks/block_format.h"

namespace guardbit::reference {

inline constexpr int64_t kSuperBlock = 256;

int64_t super_block_bytes(Packing packing);

/// The bit of a super-block at which value k has its low four bits, and that of its other bits.
int64_t low_bits_place(Packing packing, int64_t k);
int64_t high_bits_place(Packing packing, int64_t k);

/// A value is element × scale - offset.
struct ScaleAndOffset {
  double scale = 0;
  double offset = 0;
};

ScaleAndOffset read_sub_block(Packing packing, std::span<const uint8_t> super_block, int64_t block);

/// Stores the nearest that it can to all of a super-block's scales and offsets.
void write_sub_blocks(Packing packing, std::span<const ScaleAndOffset> blocks,
                      std::span<uint8_t> super_block);

/// float16 numbers, in the first two of these bytes.
double read_float16(std::span<const uint8_t> bytes);
void write_float16(double x, std::span<uint8_t> bytes);

}  // namespace guardbit::reference
