// Turns 4-bit codes into vectors of f32. Highway includes this once for each target.
#if defined(GUARDBIT_GEMM_4BIT_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GUARDBIT_GEMM_4BIT_DECODER_INL_H
#undef GUARDBIT_GEMM_4BIT_DECODER_INL_H
#else
#define GUARDBIT_GEMM_4BIT_DECODER_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/gemm_4bit/simd.h"
#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {

static_assert(kLanes >= 4, "the decoder needs vectors of 128 bits or more");

using Integers = hn::RebindToSigned<Floats>;
inline constexpr Integers kIntegers;

// A group of elements lies within one block, and its codes fill 128 bits.
inline constexpr int64_t kGroup = kSmallestBlocksize;
inline constexpr int64_t kGroupVectors = kGroup / kLanes;

// Turns each 16-bit lane that holds one packed byte into two bytes: its high code, then its low
// one.
template <class Words>
HWY_INLINE auto split_codes(Words words, hn::Vec<Words> bytes) {
  return hn::BitCast(hn::Repartition<uint8_t, Words>(),
                     hn::ShiftRight<4>(hn::Mul(bytes, hn::Set(words, 0x1001))));
}

// A product may take a group's elements in any order, and kFastest saves the shuffles that would
// interleave the high and low halves of the bytes.
// Value i of a group then is code code_place(i), counting all the high halves and then the low.
enum class Order { kStored, kFastest };

#if HWY_MAX_BYTES >= 64

// Where in the codes a value of a decoded group is looked up.
constexpr int64_t code_place(int64_t position) { return position; }

// Looks codes up in a table that fits in one vector.
class Decoder {
 public:
  explicit Decoder(QuantType type) : table_(load(code_table(type).data())) {}

  template <Order kOrder>
  HWY_INLINE void decode(const uint8_t* group, Vector (&values)[kGroupVectors]) const {
    if constexpr (kOrder == Order::kFastest) {
      const auto bytes = hn::PromoteTo(kIntegers, hn::LoadU(hn::Full128<uint8_t>(), group));
      values[0] = look_up(hn::ShiftRight<4>(bytes));
      values[1] = look_up(hn::And(bytes, hn::Set(kIntegers, 15)));
    } else {
      const hn::Full128<uint16_t> words;
      HWY_UNROLL(2)
      for (int64_t i = 0; i < kGroupVectors; ++i) {
        const auto bytes = hn::PromoteTo(words, hn::LoadU(hn::Full64<uint8_t>(), group + 8 * i));
        values[i] = look_up(hn::PromoteTo(kIntegers, split_codes(words, bytes)));
      }
    }
  }

 private:
  HWY_INLINE Vector look_up(hn::Vec<Integers> codes) const {
    return hn::TableLookupLanes(table_, hn::IndicesFromVec(kFloats, codes));
  }

  Vector table_;
};

#else

// Where in the codes a value of a decoded group is looked up: interleaving works within 128 bits.
constexpr int64_t code_place(int64_t position) {
  const int64_t vector = position / kLanes;
  const int64_t lane = position % kLanes;
  return vector / 4 * 4 * kLanes + lane / 4 * 16 + vector % 4 * 4 + lane % 4;
}

// Looks up the four bytes of a value apart, with byte shuffles, and interleaves them.
class Decoder {
 public:
  explicit Decoder(QuantType type) {
    const auto table = std::bit_cast<std::array<uint8_t, sizeof(CodeTable)> >(code_table(type));
    for (int byte = 0; byte < 4; ++byte) {
      HWY_ALIGN uint8_t plane[16];
      for (int code = 0; code < 16; ++code) plane[code] = table[4 * code + byte];
      planes_[byte] = hn::LoadDup128(kBytes, plane);
    }
  }

  template <Order kOrder>
  HWY_INLINE void decode(const uint8_t* group, Vector (&values)[kGroupVectors]) const {
    const auto packed = hn::LoadDup128(kBytes, group);
    HWY_UNROLL(2)
    for (int64_t i = 0; i < kGroupVectors; i += 4) {
      const auto codes = kOrder == Order::kFastest ? halves(packed, i) : spread(packed, i);
      const auto byte0 = hn::TableLookupBytes(planes_[0], codes);
      const auto byte1 = hn::TableLookupBytes(planes_[1], codes);
      const auto byte2 = hn::TableLookupBytes(planes_[2], codes);
      const auto byte3 = hn::TableLookupBytes(planes_[3], codes);
      join(hn::ZipLower(kWords, byte0, byte1), hn::ZipLower(kWords, byte2, byte3), values + i);
      join(hn::ZipUpper(kWords, byte0, byte1), hn::ZipUpper(kWords, byte2, byte3), values + i + 2);
    }
  }

 private:
  using Bytes = hn::Repartition<uint8_t, Floats>;
  using Words = hn::Repartition<uint16_t, Floats>;
  static constexpr Bytes kBytes{};
  static constexpr Words kWords{};
  static constexpr hn::RebindToUnsigned<Floats> kBits{};

  // The codes of the four vectors from `vector` on, out of all the high halves and then all the
  // low.
  static HWY_INLINE hn::Vec<Bytes> halves(hn::Vec<Bytes> packed, int64_t vector) {
    static constexpr uint32_t kShifts[] = {4, 4, 4, 4, 0, 0, 0, 0};
    const auto shifted = hn::Shr(hn::BitCast(kBits, packed), hn::LoadU(kBits, kShifts + vector));
    return hn::And(hn::BitCast(kBytes, shifted), hn::Set(kBytes, 15));
  }

  // Which packed byte goes to each 16-bit lane, so that the values come out in their stored order.
  static constexpr std::array<uint8_t, kGroup> kSpread = [] {
    constexpr uint8_t kZero = 0x80;
    std::array<uint8_t, kGroup> from{};
    for (int64_t element = 0; element < kGroup; ++element) {
      from[code_place(element)] = element % 2 == 0 ? element / 2 : kZero;
    }
    return from;
  }();

  static HWY_INLINE hn::Vec<Bytes> spread(hn::Vec<Bytes> packed, int64_t vector) {
    const auto from = hn::LoadU(kBytes, &kSpread[vector * kLanes]);
    return split_codes(kWords, hn::BitCast(kWords, hn::TableLookupBytesOr0(packed, from)));
  }

  static HWY_INLINE void join(hn::Vec<Words> low, hn::Vec<Words> high, Vector* values) {
    values[0] = hn::BitCast(kFloats, hn::ZipLower(kBits, low, high));
    values[1] = hn::BitCast(kFloats, hn::ZipUpper(kBits, low, high));
  }

  hn::Vec<Bytes> planes_[4];
};

#endif

// Decodes `count` elements from `first` on, whose codes are at `bytes`, in whole groups.
template <Order kOrder>
HWY_INLINE void decode_groups(const Packed& weight, const Decoder& decoder, const uint8_t* bytes,
                              int64_t first, int64_t count, float* HWY_RESTRICT out) {
  const int block_shift = std::countr_zero(static_cast<uint64_t>(weight.blocksize));
  for (int64_t k = 0; k < count; k += kGroup, bytes += kGroup / 2) {
    const Vector scale = hn::Set(kFloats, weight.scale((first + k) >> block_shift));
    Vector values[kGroupVectors];
    decoder.decode<kOrder>(bytes, values);
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kGroupVectors; ++i) {
      store(hn::Mul(values[i], scale), out + k + i * kLanes);
    }
  }
}

}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
