#include "harness/checks/row_numbers.h"

#include <utility>

namespace guardbit::harness {
namespace {

thread_local const reference::Indices* current = nullptr;

}  // namespace

SampledRows::SampledRows(const reference::Indices& rows) : before_(std::exchange(current, &rows)) {}

SampledRows::~SampledRows() { current = before_; }

bool SampledRows::in_force() { return current != nullptr; }

int64_t SampledRows::number_of(int64_t row) { return in_force() ? current->at(row) : row; }

}  // namespace guardbit::harness
