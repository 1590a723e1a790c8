#include "reports/headroom.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "harness/base/names.h"

namespace guardbit::reports {
namespace {

using reference::Intermediate;

constexpr const char* kHeadroomRow = "{:24} {:>9} {:>9}  {:32} {}\n";

std::string headroom(const Intermediate& value, const reference::Format& format,
                     const std::string& noun) {
  const double largest = std::ranges::max(value.largest);
  const auto rows = [&](const auto& affected) {
    return fmt::format("{} of {}", std::ranges::count_if(value.largest, affected),
                       harness::counted(std::ssize(value.largest), noun));
  };
  const auto overflows = [&](double size) { return std::isinf(format.round(size)); };
  const auto subnormal = [&](double size) { return size > 0 && size < format.min_normal(); };
  if (overflows(largest)) return "OVERFLOWS in " + rows(overflows);
  if (std::ranges::any_of(value.largest, subnormal)) return "subnormal in " + rows(subnormal);
  return largest == 0 ? "all zero" : fmt::format("{:.2g}x to spare", format.max() / largest);
}

}  // namespace

HeadroomTable::HeadroomTable()
    : text_(fmt::format(kHeadroomRow, "", "smallest", "largest", "in float16", "in bfloat16")) {}

void HeadroomTable::add(const Intermediate& value, const std::string& noun) {
  text_ += fmt::format(kHeadroomRow, value.name,
                       std::isinf(value.smallest) ? "0" : fmt::format("{:.2g}", value.smallest),
                       fmt::format("{:.3g}", std::ranges::max(value.largest)),
                       headroom(value, reference::kFloat16, noun),
                       headroom(value, reference::kBFloat16, noun));
}

void HeadroomTable::add(const std::string& name, const reference::Shape& shape,
                        const std::vector<double>& values, const std::string& noun) {
  Intermediate sizes{name, std::vector<double>(shape.empty() ? 1 : std::max<int64_t>(shape[0], 1))};
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i]) || values[i] == 0) continue;
    double& largest = sizes.largest[i / (values.size() / sizes.largest.size())];
    largest = std::max(largest, std::abs(values[i]));
    sizes.smallest = std::min(sizes.smallest, std::abs(values[i]));
  }
  add(sizes, noun);
}

std::string HeadroomTable::text() const { return harness::printable(text_); }

}  // namespace guardbit::reports
