#include "reference/product/operand.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace guardbit::reference {

Operand::Operand(const Array& x) : shape_(x.shape), array_(&x), line_step_(x.dim(-1)) {}

Operand::Operand(Shape shape, Reader reader)
    : shape_(std::move(shape)), reader_(std::move(reader)), line_step_(dim(-1)) {}

Operand Operand::operator[](int64_t index) const {
  if (index < 0 || index >= dim(0)) {
    throw std::out_of_range(fmt::format("index {} is outside [0, {})", index, dim(0)));
  }
  Operand part = *this;
  part.shape_.erase(part.shape_.begin());
  part.offset_ += index * (lines() / dim(0)) * line_step_;
  return part;
}

Operand Operand::transposed() const {
  Operand turned = *this;
  turned.shape_ = {dim(1), dim(0)};
  std::swap(turned.line_step_, turned.step_);
  return turned;
}

void Operand::read(int64_t line, int64_t first, std::span<double> values) const {
  if (is_stored()) return reader_(position(line, first), step_, values);
  for (int64_t k = 0; k < std::ssize(values); ++k)
    values[k] = array_->data[position(line, first + k)].value;
}

void Operand::read_dense(int64_t first, int64_t step, bool tracked,
                         std::span<Tracked> elements) const {
  if (!is_stored()) {
    for (int64_t k = 0; k < std::ssize(elements); ++k) elements[k] = array_->data[first + k * step];
    return;
  }
  std::array<double, 512> memory;  // NOLINT(*-member-init): it is filled at once.
  for (size_t done = 0; done < elements.size(); done += memory.size()) {
    const auto values = std::span(memory).first(std::min(memory.size(), elements.size() - done));
    reader_(first + static_cast<int64_t>(done) * step, step, values);
    for (size_t k = 0; k < values.size(); ++k)
      elements[done + k] = tracked ? as_read(values[k]) : Tracked{values[k]};
  }
}

bool Operand::read_errors(int64_t line, int64_t first, std::span<const double> values,
                          std::span<double> radii, std::span<double> variances) const {
  bool any = false;
  for (int64_t k = 0; k < std::ssize(values); ++k) {
    const Tracked x = is_stored() ? as_read(values[k]) : array_->data[position(line, first + k)];
    radii[k] = x.radius;
    variances[k] = x.variance;
    any |= x.radius != 0;
  }
  return any;
}

}  // namespace guardbit::reference
