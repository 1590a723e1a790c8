// The tracked array, and the primitives that move its elements without computing on them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace guardbit::reference {

class Evaluator;
struct ScaleLink;

/// A float64 value, and how far from it a sound kernel's copy may lie.
struct Tracked {
  double value = 0;
  double radius = 0;    ///< The worst case; 0 when the kernel must hold exactly this value.
  double variance = 0;  ///< The expected squared error, if roundings are unrelated.

  /// How far the error is likely to reach: three standard deviations, or the radius if less.
  double likely() const;
};

using Shape = std::vector<int64_t>;
using Indices = std::vector<int64_t>;

int64_t element_count(std::span<const int64_t> shape);

/// A dense row-major array. Negative axes count from the end.
struct Array {
  Evaluator* evaluator = nullptr;
  Shape shape;
  std::vector<Tracked> data;
  /// For a result that is a choice, such as an id: all the right values where a near-tie leaves it
  /// open.
  std::map<int64_t, Indices> open_choices;
  /// Whether each line holds different choices.
  bool distinct = false;
  std::shared_ptr<const ScaleLink> link;  ///< Of a quantiser's codes or scales.

  Array() = default;
  /// Filled with exactly `value`.
  Array(Evaluator* evaluator, Shape shape, double value = 0);
  /// Copying gigabytes can be stopped, as computing on them can.
  Array(const Array& other);
  Array(Array&&) = default;
  Array& operator=(const Array& other) { return *this = Array(other); }
  Array& operator=(Array&&) = default;
  ~Array() = default;

  int64_t size() const { return std::ssize(data); }
  int64_t dim(int axis) const { return shape.at(axis < 0 ? axis + shape.size() : axis); }
  /// The number of lines along the last axis.
  int64_t lines() const { return element_count(std::span(shape).first(shape.size() - 1)); }
  std::span<Tracked> line(int64_t i) { return std::span(data).subspan(i * dim(-1), dim(-1)); }
  std::span<const Tracked> line(int64_t i) const {
    return std::span(data).subspan(i * dim(-1), dim(-1));
  }
};

/// Sets an element that is a choice. The first of `right` is the reference's own.
void choose(Array& x, int64_t index, Indices right);

/// The shape that NumPy's broadcasting gives two arrays.
Shape broadcast_shape(const Shape& a, const Shape& b);

/// Throws std::out_of_range unless a strided view lies within an array of `size` elements.
void require_view_within(int64_t size, const Shape& shape, const Shape& strides, int64_t offset);
/// A dense copy of a strided view of x, which must lie within it.
Array as_strided(const Array& x, const Shape& shape, const Shape& strides, int64_t offset);
Array reshape(Array x, Shape shape);
Array expand(const Array& x, const Shape& shape);
Array transpose(const Array& x, int first, int second);
/// Elements start, start + step, ... before stop along an axis; the bounds must be in range.
Array slice(const Array& x, int axis, int64_t start, int64_t stop, int64_t step = 1);
/// x[index], without the first axis.
Array select(const Array& x, int64_t index);
/// x[indices] along the first axis.
Array take(const Array& x, const Indices& indices);
/// x[indices] = rows along the first axis.
void put(Array& x, const Indices& indices, const Array& rows);
/// Joins two arrays along the last axis.
Array concat(const Array& a, const Array& b);
/// The values of an array of integers.
Indices indices_of(const Array& x);
/// The same values, with no error attached.
Array exact(Array x);

}  // namespace guardbit::reference
