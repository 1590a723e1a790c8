#include "harness/run/ggml/seen_call.h"

#include <fmt/format.h>
#include <algorithm>
#include <cmath>
#include <set>

#include "harness/cases/inputs.h"
#include "harness/checks/oracle.h"
#include "harness/tensors/tensor_values.h"

namespace guardbit::harness {
namespace {

constexpr int64_t kSampledWeights = 1 << 17;
// Repacked kernels take columns in groups, so a bundle must hold whole ones.
constexpr int64_t kColumnsTogether = 16;

const NodeMapping& mapping_for(const ggml::SeenNode& node) {
  if (!node.unreadable.empty()) throw UsageError(node.unreadable);
  const NodeMapping* const mapping = mapping_of_node(node.op);
  if (mapping == nullptr) throw UsageError("guardbit has no formula for this op");
  return *mapping;
}

const GgmlType& type_of(const ggml::Tensor& tensor) {
  const GgmlType* const type = find_ggml_type(tensor.type);
  if (type == nullptr) throw UsageError("guardbit cannot decode the type " + tensor.type);
  return *type;
}

// The column of a NaN or an infinity, or else of the largest value.
int64_t most_suspect_column(const HostTensor& result) {
  const std::vector<double> values = result.values();
  const auto size = [](double x) { return std::isnan(x) ? reference::kInfinity : std::abs(x); };
  return (std::ranges::max_element(values, {}, size) - values.begin()) % result.shape.back();
}

}  // namespace

SeenCall::SeenCall(const ggml::SeenNode& node)
    : node_(node), mapping_(mapping_for(node)), op_(find_op(mapping_.op)) {
  if (!type_of(node.result).block_format.empty()) throw UsageError("its result is quantised");
  bind_sizes();
  result_ = read(ggml::SeenNode::kResult, {});
}

void SeenCall::bind_sizes() {
  std::vector<std::pair<const NodeTensor*, ggml::Axes>> all{{&mapping_.result, node_.result.sizes}};
  for (const auto& [n, source] : node_.sources)
    all.emplace_back(&mapping_.sources.at(n), source.sizes);
  // Two axes that ggml merges are told apart by a tensor that has only the first.
  for (const size_t merged : {1, 2}) {
    for (const auto& [tensor, theirs] : all) {
      for (size_t axis = 0; axis < tensor->outer.size(); ++axis) {
        const Names& names = tensor->outer.at(axis);
        if (names.size() != merged) continue;
        sizes_.emplace(names.back(), theirs.at(axis + 1) / (merged == 2 ? sizes_.at(names[0]) : 1));
      }
    }
  }
  for (const auto& [tensor, theirs] : all) {
    for (size_t axis = 1; axis < theirs.size(); ++axis) {
      const int64_t own = outer_sizes(*tensor, sizes_).at(axis);
      const bool is_padded = tensor->argument == "mask" && axis == 1;
      if (theirs.at(axis) != own && theirs.at(axis) != 1 && !is_padded && tensor->argument != "b")
        throw UsageError(
            fmt::format("guardbit does not follow how it broadcasts \"{}\"", tensor->argument));
    }
  }
}

HostTensor SeenCall::read(int source, const reference::Indices& columns) const {
  const bool is_result = source == ggml::SeenNode::kResult;
  const NodeTensor& tensor = is_result ? mapping_.result : mapping_.sources.at(source);
  const ggml::Tensor& theirs = is_result ? node_.result : node_.sources.at(source);
  const Names axes = mapping_.axes_of(tensor);
  const std::string sampled = columns.empty() ? "" : "N";
  const ggml::Lines lines = lines_of(axes, tensor, sizes_, theirs.sizes, {sampled, columns});
  HostTensor host{type_of(theirs).dtype, {}, node_.read(source, lines)};
  for (const std::string& axis : axes)
    host.shape.push_back(axis == sampled ? std::ssize(columns) : sizes_.at(axis));
  host.shape.push_back(host.bytes.size() / lines.size() / size_of(host.dtype));
  return host;
}

bool SeenCall::has_columns() const { return sizes_.contains("N"); }

int64_t SeenCall::affordable_columns() const {
  const ggml::Axes& weights = node_.sources.at(0).sizes;
  const int64_t matrices = sizes_.contains("U")
                               ? std::min(weights[2], sizes_.at("U") * sizes_.at("t"))
                               : weights[2] * weights[3];
  return reference::round_up(kSampledWeights / weights[0] / matrices + 1, kColumnsTogether);
}

Inputs SeenCall::inputs_for(const reference::Indices& columns) const {
  Inputs inputs;
  for (const auto& [n, source] : node_.sources) {
    const NodeTensor& tensor = mapping_.sources.at(n);
    HostTensor& host = inputs.tensors[tensor.argument] = read(n, columns);
    if (!tensor.type_scalar.empty()) inputs.scalars[tensor.type_scalar] = source.type;
    if (tensor.argument == "sinks" && sizes_.contains("G"))
      host.shape = {sizes_.at("G"), sizes_.at("R")};
    if (tensor.argument == "b" && host.shape.back() != result_.shape.back()) {
      host = HostTensor::generate(host.dtype, result_.shape, [&](int64_t i, int64_t k) {
        return host.at(i * source.sizes[0] + k % source.sizes[0]);
      });
    }
  }
  for (const Argument& argument : op_.arguments) {
    Json value;
    if (argument.name == "function") value = lowercase(node_.op);
    if (argument.kind == Kind::kDType) value = name_of(result_.dtype);
    if (const auto set = node_.settings.find(argument.name); set != node_.settings.end()) {
      value = argument.kind == Kind::kFlag      ? Json(set->second != 0)
              : argument.kind == Kind::kInteger ? Json(std::llround(set->second))
                                                : Json(set->second);
    }
    if (!value.is_null()) inputs.scalars[argument.name] = value;
  }
  inputs = complete(op_, std::move(inputs), Json::object());
  if (op_.working_dtype(inputs, Json::object()) != result_.dtype)
    throw UsageError("its result has another type than the op's");
  return inputs;
}

SeenCall::Sample SeenCall::sample(int64_t turn) const {
  const int64_t width = result_.shape.back();
  reference::Indices columns;
  if (const int64_t count = has_columns() ? affordable_columns() : width; count < width) {
    std::set<int64_t> chosen{most_suspect_column(result_), width - 1};
    for (int64_t n = 0; std::ssize(chosen) < count; ++n)
      chosen.insert((n * width / count + n / count + turn) % width);
    columns = {chosen.begin(), chosen.end()};
  }
  Sample sample{{}, result_};
  if (!columns.empty()) {
    Shape shape = result_.shape;
    shape.back() = std::ssize(columns);
    sample.result = HostTensor::generate(result_.dtype, shape, [&](int64_t i, int64_t k) {
      return result_.at(i * width + columns[k]);
    });
  }
  Case& c = sample.c;
  c.op = op_.name;
  c.kernel = op_.kernel;
  c.name = node_.name;
  c.dtype = name_of(result_.dtype);
  c.given = std::make_shared<Inputs>(inputs_for(columns));
  const auto is_permuted = [](const auto& entry) {
    return entry.second.strides[1] > entry.second.strides[2];
  };
  if (std::ranges::any_of(node_.sources, is_permuted)) c.layout = "permuted";
  if (node_.is_repacked) c.options["repacked"] = true;
  c.id = id_of(c);
  return sample;
}

void SeenCall::make_exact() const {
  const int64_t width = result_.shape.back();
  const int64_t step = has_columns() ? affordable_columns() : width;
  std::vector<double> exact(result_.size());
  for (int64_t first = 0; first < width; first += step) {
    const Inputs inputs = inputs_for(
        has_columns() ? rows_between(first, std::min(first + step, width)) : reference::Indices());
    const Oracle oracle(op_, inputs, Json::object(), {});
    const reference::Array& part = oracle.outputs()[0];
    for (int64_t i = 0; i < part.lines(); ++i)
      std::ranges::transform(part.line(i), &exact[i * width + first], &reference::Tracked::value);
  }
  const auto value = [&](int64_t i, int64_t k) { return exact[i * width + k]; };
  node_.write_result(lines_of(mapping_.result_axes, mapping_.result, sizes_, node_.result.sizes),
                     HostTensor::generate(result_.dtype, result_.shape, value).bytes);
}

}  // namespace guardbit::harness
