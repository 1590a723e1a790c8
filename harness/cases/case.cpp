#include "harness/cases/case.h"

#include <fmt/format.h>
#include <charconv>
#include <functional>
#include <set>

#include "harness/base/paths.h"
#include "harness/cases/drawn_inputs.h"
#include "harness/cases/settings.h"
#include "harness/ops/argument_layout.h"
#include "harness/ops/traced/op.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;
constexpr size_t kMaxCasesPerEntry = 100'000;

Names argument_names(const Op& op, bool with_tensors) {
  Names names;
  for (const Argument& argument : op.arguments) {
    if (with_tensors || !argument.is_tensor()) names.push_back(argument.name);
  }
  return names;
}

Sources read_sources(const Node& node, const Op& op) {
  const auto beside_case = [&](const Node& path) {
    return (fs::path(node.file()).parent_path() / path.text()).string();
  };
  if (node.json().is_string()) return {{"*", {beside_case(node), ""}}};
  Sources sources;
  for (const auto& [name, source] : node.members(argument_names(op, true))) {
    if (source.json().is_string()) {
      sources[name] = {beside_case(source), name};
      continue;
    }
    const Members m = source.members({"file", "tensor"});
    sources[name] = {beside_case(require(source, m, "file")), require(source, m, "tensor").text()};
  }
  if (sources.empty()) node.fail("no input is named");
  return sources;
}

// The cases that an entry has grown into so far.
class Grid {
 public:
  explicit Grid(const Case& base) : cases{base} {}

  // Makes a copy of every case for each of the node's values.
  void vary(const Node& node, const std::function<void(Case&, const Node&)>& set) {
    const std::vector<Node> values = node.items();
    require_size(node, cases.size() * values.size());
    std::vector<Case> varied;
    for (const Case& base : cases) {
      for (const Node& value : values) set(varied.emplace_back(base), value);
    }
    cases = std::move(varied);
  }

  // Each of the node's objects is a grid of sizes of its own.
  void vary_shapes(const Node& node, const Op& op) {
    std::vector<Case> all;
    for (const Node& shape : node.items()) {
      const Members sizes = shape.members(op.dimensions);
      Grid grid = *this;
      for (const std::string& dimension : op.dimensions) {
        grid.vary(require(shape, sizes, dimension), [&](Case& c, const Node& size) {
          c.sizes[dimension] = size.integer(dimension == op.dimensions[0] ? 0 : 1, 1 << 24);
        });
      }
      require_size(node, all.size() + grid.cases.size());
      all.insert(all.end(), grid.cases.begin(), grid.cases.end());
    }
    cases = std::move(all);
  }

  std::vector<Case> cases;

 private:
  static void require_size(const Node& node, size_t size) {
    if (size > kMaxCasesPerEntry) {
      node.fail(fmt::format("this entry expands to more than {} cases", kMaxCasesPerEntry));
    }
  }
};

// A key that is absent, or "all", stands for these values.
void vary_choice(Grid& grid, const Node* node, std::string_view kind, const Names& valid,
                 const Names& when_absent, std::string Case::* field, const Names& unusual = {}) {
  Names known = valid;
  known.insert(known.end(), unusual.begin(), unusual.end());
  const bool all = node != nullptr && node->json().is_string() && lowercase(node->text()) == "all";
  const Json listed = all ? valid : when_absent;
  grid.vary(node == nullptr || all ? Node(listed, grid.cases[0].file) : *node,
            [&](Case& c, const Node& value) { c.*field = value.choice(kind, known); });
}

void vary_generated(Grid& grid, const Node& entry, const Members& m, const Op& op) {
  Names dtypes;
  for (const DType dtype : op.dtypes) dtypes.push_back(name_of(dtype));
  vary_choice(grid, find(m, "dtypes"), "dtype", dtypes, dtypes, &Case::dtype);
  vary_choice(grid, find(m, "families"), "family", op.families, {"normal"}, &Case::family);
  grid.vary_shapes(require(entry, m, "shapes"), op);
  if (!m.contains("arguments")) return;
  Names names;
  for (const Parameter& parameter : op.parameters) names.push_back(parameter.name);
  for (const auto& [name, values] : m.at("arguments").members(names)) {
    const Parameter& parameter = *std::ranges::find(op.parameters, name, &Parameter::name);
    grid.vary(values,
              [&](Case& c, const Node& n) { c.arguments[name] = read_parameter(n, parameter); });
  }
}

void vary_supplied(Grid& grid, const Members& m, const Op& op) {
  for (const char* key : {"dtypes", "families", "shapes"}) {
    if (const Node* n = find(m, key)) n->fail(R"(a case with "inputs" takes this from its files)");
  }
  grid.cases[0].inputs = read_sources(m.at("inputs"), op);
  if (!m.contains("arguments")) return;
  for (const auto& [name, values] : m.at("arguments").members(argument_names(op, false))) {
    const auto set = [&](Case& c, const Node& n) { c.arguments[name] = n.json(); };
    if (op.argument(name).kind == Kind::kSizes) {
      for (Case& c : grid.cases) set(c, values);
    } else {
      grid.vary(values, set);
    }
  }
}

// The file, such as a bundle, holds the op's graph and the only inputs that it holds for.
void read_reference(const Node& entry, const Members& m, Case& c) {
  for (const char* key : {"op", "inputs", "arguments", "dtypes", "families", "shapes"}) {
    if (const Node* n = find(m, key))
      n->fail(R"(a case with "reference" takes this from its file)");
  }
  require(entry, m, "kernel");
  const Node& node = m.at("reference");
  const fs::path file = fs::path(node.file()).parent_path() / node.text();
  try {
    c.own_op = traced_op_in(read_dump(file));
  } catch (const std::exception& error) {
    node.fail(error.what());
  }
  if (!c.own_op) node.fail(file.string() + " holds no graph");
  c.op = c.own_op->name;
  c.inputs = {{"*", {file, ""}}};
}

std::vector<Case> expand(const Node& entry) {
  const Members m = entry.members(
      {"name",    "about",   "op",        "kernel",   "tier",      "devices",  "dtypes", "families",
       "shapes",  "layouts", "arguments", "options",  "inputs",    "contract", "calls",  "train",
       "timeout", "expect",  "invariant", "specific", "reference", "mode"});
  Case base;
  if (m.contains("reference")) {
    read_reference(entry, m, base);
  } else {
    base.op = require(entry, m, "op").choice("op", op_names());
  }
  const Op& op = op_of(base);
  base.file = entry.file();
  base.place = entry.place();
  base.name = require(entry, m, "name").text();
  base.op = op.name;
  base.names_kernel = m.contains("kernel");
  base.kernel = base.names_kernel ? m.at("kernel").text() : op.kernel;
  if (const Node* n = find(m, "tier")) base.tier = n->choice("tier", kTiers);
  if (const Node* n = find(m, "specific")) base.specific = n->flag();
  read_settings(m, base);
  if (op.device_kind) {
    if (const Node* n = find(m, "devices")) n->fail("only ggml's devices run this op, and all do");
    base.devices = {*op.device_kind};
    base.is_user_kernel = true;
  } else if (const Node* n = find(m, "devices")) {
    for (const Node& item : n->items()) base.devices.push_back(item.choice("device", kDeviceKinds));
  }

  Grid grid(base);
  if (m.contains("inputs")) {
    vary_supplied(grid, m, op);
  } else if (!base.own_op) {
    vary_generated(grid, entry, m, op);
  }
  vary_choice(grid, find(m, "layouts"), "layout", kLayouts, {"contiguous"}, &Case::layout,
              special_layouts());
  if (const Node* n = find(m, "options")) {
    for (const auto& [name, values] : n->members()) {
      grid.vary(values, [&](Case& c, const Node& value) { c.options[name] = value.json(); });
    }
  }
  for (Case& c : grid.cases) c.id = id_of(c);
  return std::move(grid.cases);
}

std::vector<fs::path> case_files(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const fs::path& path : paths) {
    std::set<fs::path> found;
    if (!fs::is_directory(path)) {
      found.insert(path);
    } else {
      for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
        if (lowercase(entry.path().extension().string()) == ".json" &&
            !entry.path().filename().string().starts_with("._"))
          found.insert(entry.path());
      }
    }
    std::ranges::copy_if(found, std::back_inserter(files), [&](const fs::path& file) {
      return seen.insert(fs::weakly_canonical(file)).second;
    });
  }
  return files;
}

}  // namespace

std::string canonical_device(const std::string& name) {
  if (is_ggml_device(name)) return kGgml + name.substr(kGgml.size());
  if (lowercase(name) == kGgml) throw UsageError("say which of ggml's devices, as in ggml:CPU");
  const std::string start = name.substr(0, name.find(':'));
  const bool is_other = std::ranges::count(kOtherDeviceKinds, lowercase(start)) > 0;
  const std::string kind = is_other ? lowercase(start) : pick("device", start, kDeviceKinds);
  const std::string number = kind.size() < name.size() ? name.substr(kind.size() + 1) : "0";
  int index = -1;
  const char* const end = number.data() + number.size();
  if (std::from_chars(number.data(), end, index).ptr != end || index < 0 ||
      (index > 0 && kind != "cuda" && !is_other)) {
    throw UsageError(
        fmt::format("unknown device \"{}\"; only cuda takes a number, as in cuda:1", name));
  }
  return index == 0 ? kind : fmt::format("{}:{}", kind, index);
}

bool is_ggml_device(const std::string& name) { return lowercase(name).starts_with(kGgml + ":"); }

bool Case::runs_on(const std::string& device_kind) const {
  return devices.empty() ? device_kind != kGgml : std::ranges::count(devices, device_kind) > 0;
}

const Op& op_of(const Case& c) { return c.own_op ? *c.own_op : find_op(c.op); }

Case with_its_op(Case c) {
  if (!c.own_op && c.op.starts_with(kTracedPrefix) && c.inputs.contains("*"))
    c.own_op = traced_op_in(read_dump(c.inputs.at("*").file));
  return c;
}

std::string id_of(const Case& c) {
  const Op& op = op_of(c);
  Names parts{op.name, c.name};
  if (c.is_generated()) {
    Names sizes;
    for (const std::string& d : op.dimensions)
      sizes.push_back(fmt::format("{}={}", d, c.sizes.at(d)));
    parts.insert(parts.end(), {c.dtype, c.family});
    if (!c.draw || op.dimensions != Names{"1"}) parts.push_back(join(sizes, ","));
  }
  if (c.layout != "contiguous") parts.push_back(c.layout);
  Names settings;
  for (const Json* group : {&c.arguments, &c.options}) {
    for (const auto& [key, value] : group->items()) {
      if (!c.draw || !c.draw->scalars.contains(key)) settings.push_back(key + "=" + plain(value));
    }
  }
  if (c.draw) std::ranges::copy(in_words(*c.draw), std::back_inserter(settings));
  if (!c.mode.empty()) settings.push_back(c.mode);
  if (!settings.empty()) parts.push_back(join(settings, ","));
  return join(parts, "/");
}

std::vector<Case> load_cases(const std::vector<fs::path>& paths) {
  std::vector<Case> cases;
  std::map<std::string, size_t> index_of;
  for (const fs::path& file : case_files(paths)) {
    const Json document = read_json(file);
    const Node root(document, file.string());
    // The version comes first: a newer file's keys are not misspellings.
    if (document.contains("format_version")) require_format_version(document, kFormatVersion, file);
    const Members m = root.members({"format_version", "about", "cases"});
    require(root, m, "format_version").integer(1, kFormatVersion);
    for (const Node& entry : require(root, m, "cases").items()) {
      for (Case& c : expand(entry)) {
        if (const auto [it, fresh] = index_of.emplace(c.id, cases.size()); !fresh) {
          entry.fail(fmt::format("the id {} is also made by {}: {}", c.id, cases[it->second].file,
                                 cases[it->second].place));
        }
        cases.push_back(std::move(c));
      }
    }
  }
  return cases;
}

const std::vector<Case>& bundled_cases() {
  static const std::vector<Case> all = load_cases({bundled("cases")});
  return all;
}

}  // namespace guardbit::harness
