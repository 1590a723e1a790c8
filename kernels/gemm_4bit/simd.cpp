#include "kernels/gemm_4bit/simd.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_4bit/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "kernels/gemm_4bit/decoder-inl.h"
#include "kernels/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace guardbit::simd::HWY_NAMESPACE {
namespace {

void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column) {
  const Decoder decoder(weight.type);
  for (int64_t first = elements.begin; first < elements.end; first += kPiece) {
    const int64_t count = std::min(kPiece, elements.end - first);
    const uint8_t* bytes = weight.bytes + first / 2;
    uint8_t padded[kPiece / 2];
    if (count % kGroup != 0) {
      std::memset(padded, 0, sizeof(padded));
      bytes = static_cast<uint8_t*>(std::memcpy(padded, bytes, (count + 1) / 2));
    }
    HWY_ALIGN float decoded[kPiece];
    decode_groups<Order::kStored>(weight, decoder, bytes, first, count, decoded);
    narrow(decoded, out, 0, column + first - elements.begin, count);
  }
}

// NaN if any value is.
float largest_magnitude(const float* values, int64_t count) {
  // Without their signs, floats order as their bits do, with NaN on top.
  auto largest = hn::Zero(kIntegers);
  for (int64_t i = 0; i < count; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(kIntegers, hn::Abs(load(values + i))));
  }
  return std::bit_cast<float>(hn::ReduceMax(kIntegers, largest));
}

void encode_4bit(const Matrix& w, QuantType type, int64_t blocksize, Range blocks, uint8_t* bytes,
                 float* absmax) {
  const Quantizer rule = quantizer(type);
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const int64_t first = block * blocksize;
    const int64_t count = std::min(blocksize, w.columns - first);
    HWY_ALIGN float values[kLargestBlocksize];
    for (int64_t i = 0; i < count; i += kPiece) {
      widen(w, 0, first + i, std::min(kPiece, count - i), values + i);
    }
    const float largest = largest_magnitude(values, count);
    const float scale = std::max(largest, kSmallestScale);
    const bool whole = count == blocksize;
    absmax[block] = whole ? largest : scale;

    HWY_ALIGN int32_t ranks[kLargestBlocksize];
    for (int64_t i = 0; i < count; i += kLanes) {
      const Vector scaled = whole ? hn::Mul(load(values + i), hn::Set(kFloats, 1 / scale))
                                  : hn::Div(load(values + i), hn::Set(kFloats, scale));
      auto rank = hn::Set(kIntegers, 15);
      for (const float midpoint : rule.midpoints) {
        const auto below = hn::RebindMask(kIntegers, hn::Le(scaled, hn::Set(kFloats, midpoint)));
        rank = hn::Add(rank, hn::VecFromMask(kIntegers, below));  // A true lane is -1.
      }
      hn::Store(rank, kIntegers, ranks + i);
    }
    constexpr int32_t kRankOfZero = 7;
    for (int64_t i = 0; i < count; i += 2) {
      const int32_t odd = i + 1 < count ? ranks[i + 1] : kRankOfZero;
      bytes[(first + i) / 2] = rule.codes[ranks[i]] << 4 | rule.codes[odd];
    }
  }
}

}  // namespace
}  // namespace guardbit::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace guardbit::simd {

HWY_EXPORT(decode_4bit);
HWY_EXPORT(encode_4bit);

void decode_4bit(const Packed& weight, Range elements, const Matrix& out, int64_t column) {
  GUARDBIT_DISPATCH(decode_4bit)(weight, elements, out, column);
}

void encode_4bit(const Matrix& w, QuantType type, int64_t blocksize, Range blocks, uint8_t* bytes,
                 float* absmax) {
  GUARDBIT_DISPATCH(encode_4bit)(w, type, blocksize, blocks, bytes, absmax);
}

}  // namespace guardbit::simd
#endif
