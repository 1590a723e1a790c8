// A factor of a matrix product, read a piece at a time. A weight can so stay in its own dtype.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <span>

#include "reference/array.h"
#include "reference/contract.h"
#include "reference/format.h"
#include "reference/product/simd.h"

namespace guardbit::reference {

/// An argument's element as the kernel reads it: exact, except that a subnormal may be read as
/// zero.
inline Tracked as_read(double value) {
  const bool flushable = std::abs(value) < kFloat32.min_normal();
  return flushable ? Tracked{value, std::abs(value), value * value} : Tracked{value};
}

/// A view, which must not outlive what it views.
class Operand {
 public:
  /// Gives the elements first, first + step, ... of a dense tensor. Called from several threads.
  using Reader = std::function<void(int64_t first, int64_t step, std::span<double> values)>;

  Operand(const Array& x);  // NOLINT(google-explicit-constructor): an array is an operand.
  /// An argument of the kernel, where it is stored.
  Operand(Shape shape, Reader reader);

  int64_t dim(int axis) const { return shape_.at(axis < 0 ? axis + shape_.size() : axis); }
  int64_t size() const { return element_count(shape_); }
  int64_t lines() const { return element_count(std::span(shape_).first(shape_.size() - 1)); }
  const Shape& shape() const { return shape_; }

  /// This[index], without the first axis.
  Operand operator[](int64_t index) const;
  /// The transpose of a matrix.
  Operand transposed() const;

  bool is_stored() const { return array_ == nullptr; }
  /// The values of a line (last axis), from position `first` on.
  void read(int64_t line, int64_t first, std::span<double> values) const;
  /// The errors of those values. Returns whether there are any.
  bool read_errors(int64_t line, int64_t first, std::span<const double> values,
                   std::span<double> radii, std::span<double> variances) const;
  /// The elements first, first + step, ... of an operand that is neither a part nor transposed.
  /// Stored values get the error of reading them if `tracked`.
  void read_dense(int64_t first, int64_t step, bool tracked, std::span<Tracked> elements) const;

 private:
  int64_t position(int64_t line, int64_t k) const {
    return offset_ + line * line_step_ + k * step_;
  }

  Shape shape_;
  const Array* array_ = nullptr;
  Reader reader_;
  int64_t offset_ = 0;
  int64_t line_step_;
  int64_t step_ = 1;
};

/// The terms of one element of a product.
struct Terms {
  int64_t row;
  int64_t column;
  double mass;     ///< Σ|term|
  double squares;  ///< Σ term²
  const simd::Sizes& of_x;
  const simd::Sizes& of_w;
};

/// Adds to an element the errors that its operands do not carry. Called from several threads.
using MoreErrors = std::function<void(Tracked& total, const Terms& terms)>;

/// That of a product whose operands are in the working format.
Accumulator default_accumulator(const Contract& contract);

/// x[..., K] · w[N, K]ᵀ. If w has leading axes too, x[..., M, K] has the same ones.
Array linear(Evaluator& evaluator, const Operand& x, const Operand& w);
Array linear(Evaluator& evaluator, const Operand& x, const Operand& w,
             const Accumulator& accumulator, const MoreErrors& more_errors = nullptr);

}  // namespace guardbit::reference
