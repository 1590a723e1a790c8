#include "reference/product/operand.h"

#include <fmt/format.h>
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
