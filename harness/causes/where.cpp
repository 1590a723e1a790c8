// The simplest description that covers the wrong elements and little else.
#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <set>

#include "harness/causes/families.h"
#include "harness/checks/elements.h"

namespace guardbit::harness::causes {
namespace {

// A region is named only if at least this share of it is wrong.
constexpr double kDense = 0.25;

std::set<int64_t> positions(const Output& output, size_t axis) {
  const Shape& shape = output.right.shape;
  const int64_t stride = reference::element_count(std::span(shape).subspan(axis + 1));
  std::set<int64_t> found;
  for (const int64_t i : output.wrong) found.insert(i / stride % shape[axis]);
  return found;
}

// Outputs do not name their axes, so an axis goes by the one of the inputs that has its size.
std::string axis_name(const Analysis& analysis, const Output& output, size_t axis) {
  Names names;
  for (const auto& [name, size] : analysis.op.axis_sizes(analysis.inputs)) {
    if (size == output.right.shape[axis]) names.push_back(name);
  }
  return names.size() == 1 ? names[0] : fmt::format("axis {}", axis);
}

std::optional<std::string> last_tile(const Analysis& analysis, const Output& output, size_t axis) {
  const int64_t size = output.right.shape[axis];
  const int64_t start = *positions(output, axis).begin();
  const int64_t tile = start & -start;
  const int64_t count = size - start;
  if (tile < 4 || count >= tile || std::ssize(output.wrong) < kDense * output.size() / size * count)
    return std::nullopt;
  const int64_t least = std::max<int64_t>(4, std::bit_ceil<uint64_t>(count + 1));
  return fmt::format("the last {} of {} along {}: the partial tile, if tiles hold {}", count, size,
                     axis_name(analysis, output, axis),
                     least == tile ? std::to_string(tile) : fmt::format("{} to {}", least, tile));
}

// The one value of an index argument that all wrong elements share, and few right ones do.
std::optional<std::string> shared_index(const Analysis& analysis, const Output& output) {
  for (const Argument& argument : analysis.op.arguments) {
    if (!argument.indexes || !argument.per_row) continue;
    const HostTensor& ids = analysis.inputs.tensors.at(argument.name);
    // An index governs its own part of the output, or else the whole of its row.
    const Shape& shape = output.right.shape;
    const bool own = shape.size() > ids.shape.size();
    const int64_t groups = own ? ids.size() : shape[0];
    std::set<int64_t> wrong;
    for (const int64_t i : output.wrong) wrong.insert(i / (output.size() / groups));
    std::map<int64_t, std::set<int64_t>> users;
    for (int64_t i = 0; i < ids.size(); ++i)
      users[static_cast<int64_t>(ids.at(i))].insert(i / (ids.size() / groups));
    for (const auto& [id, used] : users) {
      if (wrong.size() < 2 || std::ssize(used) == groups || 4 * wrong.size() < 3 * used.size() ||
          !std::ranges::includes(used, wrong))
        continue;
      const std::string place = fmt::format("where \"{}\" is {}", argument.name, id);
      return *argument.indexes == "E" && id >= 0 ? fmt::format("only expert {}, {}", id, place)
                                                 : "only " + place;
    }
  }
  return std::nullopt;
}

std::string some_rows(const std::set<int64_t>& rows, int64_t all, const std::string& noun) {
  constexpr size_t kMostListed = 6;
  if (rows.size() == 1) return fmt::format("only {} {}", noun, *rows.begin());
  if (*rows.rbegin() - *rows.begin() + 1 == std::ssize(rows))
    return fmt::format("{}s {} to {}, of {}", noun, *rows.begin(), *rows.rbegin(), all);
  Names listed;
  for (const int64_t row : rows) {
    if (listed.size() < kMostListed) listed.push_back(std::to_string(row));
  }
  return fmt::format("{} of {} ({}{})", rows.size(), counted(all, noun), join(listed),
                     rows.size() > kMostListed ? ", ..." : "");
}

std::string describe(const Analysis& analysis, size_t number) {
  const Output& output = analysis.outputs[number];
  const Shape& shape = output.right.shape;
  const auto count = std::ssize(output.wrong);
  if (count == 1)
    return "one element, " + element_name(analysis.evidence.oracle, number, output.wrong[0]);
  if (std::ranges::all_of(output.wrong, [&](int64_t i) { return is_masked(analysis, output, i); }))
    return "only rows that are fully masked";
  if (const auto place = shared_index(analysis, output)) return *place;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto place = last_tile(analysis, output, axis)) return *place;
  }
  // Along which axis the wrong elements are most confined.
  size_t tightest = 0;
  const auto share = [&](size_t axis) {
    return static_cast<double>(positions(output, axis).size()) / shape[axis];
  };
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (share(axis) < share(tightest)) tightest = axis;
  }
  const std::set<int64_t> used = positions(output, tightest);
  if (share(tightest) < 0.9 &&
      (used.size() == 1 || count >= kDense * share(tightest) * output.size())) {
    if (tightest == 0) return some_rows(used, shape[0], analysis.op.row_noun);
    return some_rows(used, shape[tightest], "position") + " along " +
           axis_name(analysis, output, tightest);
  }
  if (2 * count >= output.size()) return "everywhere";
  return fmt::format("scattered: {} of {} elements", count, output.size());
}

}  // namespace

bool is_masked(const Analysis& analysis, const Output& output, int64_t index) {
  const auto argument = std::ranges::find(analysis.op.arguments, Kind::kMask, &Argument::kind);
  if (argument == analysis.op.arguments.end() || !analysis.inputs.tensors.contains(argument->name))
    return false;
  const HostTensor& mask = analysis.inputs.tensors.at(argument->name);
  const int64_t width = mask.shape.back();
  const int64_t line = output.line_of(index) % (mask.size() / width);
  return std::ranges::count(std::span(mask.bytes).subspan(line * width, width), std::byte{0}) ==
         width;
}

std::string locate(const Analysis& analysis) {
  if (analysis.is_diffuse()) return "everywhere a little: no element is wrong by itself";
  Names places;
  for (size_t i = 0; i < analysis.outputs.size(); ++i) {
    if (analysis.outputs[i].wrong.empty()) continue;
    const std::string owner = analysis.outputs.size() > 1 ? analysis.op.outputs[i].name + ": " : "";
    places.push_back(owner + describe(analysis, i));
  }
  return join(places, "; ");
}

}  // namespace guardbit::harness::causes
