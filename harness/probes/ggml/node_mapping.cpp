#include "harness/probes/ggml/node_mapping.h"

#include <algorithm>

namespace guardbit::harness {
namespace {

constexpr std::byte kGapFiller{0xFF};
constexpr int64_t kPaddingBytes = 64;

const std::vector<NodeMapping>& mappings() {
  using Outer = std::array<Names, 3>;
  const Outer rows{{{"M"}, {"H"}, {"B"}}};
  const Names of_rows{"M", "B", "H"};
  const Outer grouped{{{"M"}, {"G", "R"}, {"B"}}};
  const Outer cached{{{"Lk"}, {"G"}, {"B"}}};
  const Outer heads{{{"H"}, {"t"}, {"B"}}};
  static const std::vector<NodeMapping> all{
      {"ggml_mul_mat",
       {"MUL_MAT"},
       {{"w", {{{"N"}, {"G"}, {"B"}}}, true, "type"}, {"x", grouped, true}},
       {"M", "B", "G", "R"},
       {"out", grouped}},
      {"ggml_mul_mat_id",
       {"MUL_MAT_ID"},
       {{"w", {{{"N"}, {"E"}, {}}}, false, "type"},
        {"x", {{{"slots"}, {"t"}, {}}}},
        {"ids", {{{"t"}, {}, {}}}, true}},
       {"t", "U"},
       {"out", {{{"U"}, {"t"}, {}}}}},
      {"ggml_flash_attn_ext",
       {"FLASH_ATTN_EXT"},
       {{"q", {{{"Lq"}, {"G", "R"}, {"B"}}}, true},
        {"k", cached, true, "type"},
        {"v", cached, true, "v_type"},
        {"mask", {{{"Lq"}, {}, {}}}},
        {"sinks", {}}},
       {"Lq", "B", "G", "R"},
       {"out", {{{"G", "R"}, {"Lq"}, {"B"}}}}},
      {"ggml_soft_max",
       {"SOFT_MAX"},
       {{"x", rows}, {"mask", {{{"M"}, {}, {}}}}, {"sinks", {}}},
       of_rows,
       {"out", rows}},
      {"ggml_rms_norm", {"RMS_NORM"}, {{"x", rows, true}, {"weight", {}}}, of_rows, {"out", rows}},
      {"ggml_rope",
       {"ROPE"},
       {{"x", heads, true}, {"positions", {}}, {"factors", {}}},
       {"t", "B", "H"},
       {"out", heads}},
      {"ggml_glu",
       {"SWIGLU", "SWIGLU_OAI", "REGLU", "GEGLU", "GEGLU_ERF", "GEGLU_QUICK"},
       {{"x", rows}, {"up", rows}},
       of_rows,
       {"out", rows}},
      {"ggml_binary",
       {"ADD", "SUB", "MUL", "DIV"},
       {{"a", rows, true}, {"b", rows, true}},
       of_rows,
       {"out", rows}},
      {"ggml_cpy",
       {"CPY", "CONT", "DUP", "GET_ROWS", "SET_ROWS"},
       {{"x", rows, true, "type"}},
       of_rows,
       {"out", rows}}};
  return all;
}

int64_t product_of(const Names& axes, const Sizes& sizes) {
  int64_t product = 1;
  for (const std::string& axis : axes) product *= sizes.at(axis);
  return product;
}

// "permuted" keeps all the heads of a token together, as llama's queries and cache do.
ggml::Axes strides_of(const ggml::Axes& sizes, int64_t element, int64_t line,
                      const std::string& layout) {
  if (layout == "padded") line += (kPaddingBytes + element - 1) / element * element;
  const int64_t matrices = line * sizes[1] * sizes[2];
  if (layout == "permuted") return {element, line * sizes[2], line, matrices};
  return {element, line, line * sizes[1], matrices};
}

int64_t place_of(int64_t line, const ggml::Tensor& tensor) {
  const ggml::Axes& sizes = tensor.sizes;
  return line % sizes[1] * tensor.strides[1] + line / sizes[1] % sizes[2] * tensor.strides[2] +
         line / sizes[1] / sizes[2] * tensor.strides[3];
}

}  // namespace

// A tensor with no outer axes is one line, whatever axes its argument has.
Names NodeMapping::axes_of(const NodeTensor& tensor) const {
  if (&tensor == &result) return result_axes;
  if (tensor.outer[0].empty()) return {};
  const Names& axes = find_op(op).argument(tensor.argument).axes;
  return {axes.begin(), axes.end() - 1};
}

const NodeMapping& mapping_of(const Op& op) {
  const auto found = std::ranges::find(mappings(), op.name, &NodeMapping::op);
  if (found == mappings().end()) throw UsageError(op.name + " is none of ggml's ops");
  return *found;
}

const NodeMapping* mapping_of_node(const std::string& node) {
  const auto found = std::ranges::find_if(mappings(), [&](const NodeMapping& each) {
    return std::ranges::count(each.nodes, lowercase(node), lowercase) > 0;
  });
  return found == mappings().end() ? nullptr : &*found;
}

ggml::Axes outer_sizes(const NodeTensor& tensor, const Sizes& sizes) {
  const auto& [first, second, third] = tensor.outer;
  return {0, product_of(first, sizes), product_of(second, sizes), product_of(third, sizes)};
}

ggml::Lines lines_of(const Names& axes, const NodeTensor& tensor, const Sizes& sizes,
                     const ggml::Axes& theirs,
                     const std::pair<std::string, reference::Indices>& chosen) {
  std::vector<ggml::Axes> places{{}};
  for (const std::string& axis : axes) {
    size_t outer = 0;
    while (std::ranges::count(tensor.outer.at(outer), axis) == 0) ++outer;
    const Names& merged = tensor.outer.at(outer);
    const int64_t step = product_of({std::ranges::find(merged, axis) + 1, merged.end()}, sizes);
    const int64_t count = axis == chosen.first ? std::ssize(chosen.second) : sizes.at(axis);
    std::vector<ggml::Axes> finer;
    for (const ggml::Axes& place : places) {
      for (int64_t n = 0; n < count; ++n)
        finer.emplace_back(place).at(outer + 1) +=
            step * (axis == chosen.first ? chosen.second[n] : n);
    }
    places = std::move(finer);
  }
  ggml::Lines lines;
  for (const ggml::Axes& at : places)
    lines.push_back(at[1] % theirs[1] +
                    theirs[1] * (at[2] % theirs[2] + theirs[2] * (at[3] % theirs[3])));
  return lines;
}

NodeCall::NodeCall(const Case& c, const Inputs& inputs) {
  const Op& op = op_of(c);
  const NodeMapping& mapping = mapping_of(op);
  const std::string layout = pick("layout of ggml's", c.layout, kGgmlLayouts);
  const Sizes sizes = op.axis_sizes(inputs);
  if (sizes.at(op.dimensions[0]) == 0) throw UsageError("ggml runs no node that has no rows");
  result_dtype = op.working_dtype(inputs, c.options);
  node.op = pick("function", inputs.scalars.value("function", mapping.nodes[0]), mapping.nodes);
  node.is_repacked = c.options.value("repacked", Json()) == true;
  node.settings["to_float16"] = result_dtype == DType::kFloat16 ? 1 : 0;
  for (const auto& [name, value] : inputs.scalars.items()) {
    if (value.is_number()) node.settings[name] = value;
    if (value.is_boolean()) node.settings[name] = value == true ? 1 : 0;
  }

  for (int n = 0; n < std::ssize(mapping.sources); ++n) {
    const NodeTensor& source = mapping.sources[n];
    if (!inputs.tensors.contains(source.argument)) continue;
    const HostTensor& given = inputs.tensors.at(source.argument);
    const GgmlType type = source.type_scalar.empty()
                              ? ggml_type(given.dtype)
                              : ggml_type(plain(inputs.scalars.at(source.type_scalar)));
    ggml::Tensor& tensor = node.sources[n] = {type.name, outer_sizes(source, sizes)};
    const ggml::Lines lines = lines_of(mapping.axes_of(source), source, sizes, tensor.sizes);
    const int64_t line_bytes = std::ssize(given.bytes) / std::ssize(lines);
    const auto [values, bytes] = type.block();
    tensor.sizes[0] = line_bytes / bytes * values;
    tensor.strides = strides_of(tensor.sizes, bytes, line_bytes, source.may_be_view ? layout : "");
    sources[n].assign(place_of(std::ssize(lines) - 1, tensor) + line_bytes, kGapFiller);
    for (auto from = given.bytes.begin(); const int64_t line : lines) {
      std::copy_n(from, line_bytes, &sources[n][place_of(line, tensor)]);
      from += line_bytes;
    }
  }
  result_lines =
      lines_of(mapping.result_axes, mapping.result, sizes, outer_sizes(mapping.result, sizes));
  for (const std::string& axis : mapping.result_axes) result_shape_.push_back(sizes.at(axis));
}

HostTensor NodeCall::result(const ggml::Bytes& bytes) const {
  const int64_t line_bytes = std::ssize(bytes) / std::ssize(result_lines);
  HostTensor tensor{result_dtype, result_shape_, {}};
  tensor.shape.push_back(line_bytes / static_cast<int64_t>(size_of(result_dtype)));
  for (const int64_t line : result_lines) {
    const auto start = bytes.begin() + line * line_bytes;
    tensor.bytes.insert(tensor.bytes.end(), start, start + line_bytes);
  }
  return tensor;
}

}  // namespace guardbit::harness
