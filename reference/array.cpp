#include "reference/array.h"

#include <unistd.h>

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "reference/execution/huge_pages.h"
#include "reference/execution/stop.h"
#include "reference/rounding.h"

namespace guardbit::reference {
namespace {

constexpr int64_t kBetweenStops = 1 << 20;

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

// Small inputs can imply a vast result, and the system would grant the memory and then kill us.
int64_t affordable_count(const Shape& shape) {
  static const double memory = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  double bytes = sizeof(Tracked);
  for (const int64_t size : shape) bytes *= static_cast<double>(size);
  if (bytes > memory / 2) {
    throw OutOfMemory(fmt::format(
        "the reference would need {:.0f} GB for one array, more than half of this machine's memory",
        bytes / 1e9));
  }
  return element_count(shape);
}

size_t axis_of(const Array& x, int axis) { return axis < 0 ? axis + x.shape.size() : axis; }

// A dense copy of a strided view of x.
Array gather(const Array& x, const Shape& shape, const Shape& strides, int64_t offset = 0) {
  Array out(x.evaluator, shape);
  for (int64_t i = 0; i < out.lines(); ++i) {
    stop_if_due();
    int64_t source = offset;
    for (int64_t axis = std::ssize(shape) - 2, rest = i; axis >= 0; rest /= shape[axis--]) {
      source += rest % shape[axis] * strides[axis];
    }
    for (Tracked& element : out.line(i)) {
      element = x.data[source];
      source += strides.back();
    }
  }
  return out;
}

// Where x[index] starts, and its length.
std::pair<int64_t, int64_t> row_of(const Array& x, int64_t index) {
  if (index < 0 || index >= x.dim(0)) {
    throw std::out_of_range(fmt::format("index {} is outside [0, {})", index, x.dim(0)));
  }
  const int64_t width = x.size() / x.dim(0);
  return {index * width, width};
}

}  // namespace

double Tracked::likely() const { return inlined::likely(*this); }

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Array::Array(Evaluator* evaluator, Shape shape, double value)
    : evaluator(evaluator), shape(std::move(shape)) {
  const int64_t count = affordable_count(this->shape);
  data.reserve(count);
  prefer_huge_pages(data.data(), count * sizeof(Tracked));
  for (int64_t filled = 0; filled < count; filled = size()) {
    stop_if_due();
    data.resize(std::min(count, filled + kBetweenStops), {value});
  }
}

Array::Array(const Array& other)
    : evaluator(other.evaluator),
      shape(other.shape),
      open_choices(other.open_choices),
      distinct(other.distinct),
      link(other.link) {
  data.reserve(other.size());
  prefer_huge_pages(data.data(), other.size() * sizeof(Tracked));
  for (int64_t copied = 0; copied < other.size(); copied = size()) {
    if (copied > 0) stop_if_due();
    data.insert(data.end(), other.data.begin() + copied,
                other.data.begin() + std::min(other.size(), copied + kBetweenStops));
  }
}

void choose(Array& x, int64_t index, Indices right) {
  x.data[index] = {static_cast<double>(right[0])};
  if (right.size() == 1) return;
  // The radius spans the choices; the infinite variance keeps the element out of the statistics.
  x.data[index].radius = std::ranges::max(right) - std::ranges::min(right);
  x.data[index].variance = std::numeric_limits<double>::infinity();
  x.open_choices[index] = std::move(right);
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape shape = a;
  for (size_t i = 0, axis = a.size() - b.size(); i < b.size(); ++i, ++axis) {
    if (shape[axis] == 1) shape[axis] = b[i];
  }
  return shape;
}

void require_view_within(int64_t size, const Shape& shape, const Shape& strides, int64_t offset) {
  const bool is_view = !shape.empty() && shape.size() == strides.size() && offset >= 0 &&
                       std::ranges::min(strides) >= 0;
  auto last = static_cast<double>(offset);
  for (size_t i = 0; is_view && i < shape.size(); ++i) last += (shape[i] - 1.0) * strides[i];
  if (!is_view || (std::ranges::min(shape) > 0 && last >= size))
    throw std::out_of_range(fmt::format("a view reaches outside {} elements", size));
}

Array as_strided(const Array& x, const Shape& shape, const Shape& strides, int64_t offset) {
  require_view_within(x.size(), shape, strides, offset);
  return gather(x, shape, strides, offset);
}

Array reshape(Array x, Shape shape) {
  if (element_count(shape) != x.size()) {
    throw std::invalid_argument(
        fmt::format("cannot arrange {} elements as {}", x.size(), element_count(shape)));
  }
  x.shape = std::move(shape);
  return x;
}

Array expand(const Array& x, const Shape& shape) {
  const Shape own = strides_of(x.shape);
  Shape strides(shape.size());
  for (size_t i = 0, axis = shape.size() - own.size(); i < own.size(); ++i, ++axis) {
    if (x.shape[i] == 1) continue;
    if (x.shape[i] != shape.at(axis)) {
      throw std::invalid_argument(
          fmt::format("cannot broadcast a size of {} to {}", x.shape[i], shape[axis]));
    }
    strides[axis] = own[i];
  }
  return gather(x, shape, strides);
}

Array transpose(const Array& x, int first, int second) {
  Shape shape = x.shape;
  Shape strides = strides_of(shape);
  std::swap(shape.at(axis_of(x, first)), shape.at(axis_of(x, second)));
  std::swap(strides[axis_of(x, first)], strides[axis_of(x, second)]);
  return gather(x, shape, strides);
}

Array slice(const Array& x, int axis, int64_t start, int64_t stop, int64_t step) {
  if (start < 0 || stop > x.dim(axis) || step < 1) {
    throw std::out_of_range(
        fmt::format("{}:{}:{} is no slice of {} elements", start, stop, step, x.dim(axis)));
  }
  Shape shape = x.shape;
  Shape strides = strides_of(shape);
  const size_t index = axis_of(x, axis);
  const int64_t offset = start * strides[index];
  shape[index] = std::max<int64_t>(0, (stop - start + step - 1) / step);
  strides[index] *= step;
  return gather(x, shape, strides, offset);
}

Array select(const Array& x, int64_t index) {
  return reshape(take(x, {index}), Shape(x.shape.begin() + 1, x.shape.end()));
}

Array take(const Array& x, const Indices& indices) {
  Shape shape = x.shape;
  shape[0] = std::ssize(indices);
  Array out(x.evaluator, shape);
  auto target = out.data.begin();
  for (const int64_t index : indices) {
    const auto [start, width] = row_of(x, index);
    target = std::copy_n(x.data.begin() + start, width, target);
  }
  return out;
}

void put(Array& x, const Indices& indices, const Array& rows) {
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const auto [start, width] = row_of(x, indices[i]);
    std::copy_n(rows.data.begin() + i * width, width, x.data.begin() + start);
  }
}

Array concat(const Array& a, const Array& b) {
  if (a.lines() != b.lines()) {
    throw std::invalid_argument(fmt::format("cannot join {} rows to {}", b.lines(), a.lines()));
  }
  Shape shape = a.shape;
  shape.back() += b.dim(-1);
  Array out(a.evaluator, shape);
  for (int64_t i = 0; i < out.lines(); ++i) {
    std::ranges::copy(b.line(i), std::ranges::copy(a.line(i), out.line(i).begin()).out);
  }
  return out;
}

Indices indices_of(const Array& x) {
  Indices indices(x.size());
  std::ranges::transform(x.data, indices.begin(),
                         [](const Tracked& element) { return std::llround(element.value); });
  return indices;
}

Array exact(Array x) {
  for (Tracked& element : x.data) element = {element.value};
  return x;
}

}  // namespace guardbit::reference
