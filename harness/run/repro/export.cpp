#include "harness/run/repro/export.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/cases/inputs.h"
#include "harness/run/ggml/c_program.h"
#include "reports/bug_report.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

std::string describe_inputs(const Case& c) {
  const Inputs inputs = inputs_as_laid_out(c);
  Names lines;
  for (const auto& [name, tensor] : inputs.tensors) {
    lines.push_back(fmt::format("{}: {} {}", name, name_of(tensor.dtype), to_string(tensor.shape)));
    if (const auto where = inputs.strides.find(name); where != inputs.strides.end())
      lines.back() += fmt::format(", strides {}, offset {}", to_string(where->second.strides),
                                  where->second.offset);
  }
  for (const Json* group : {&inputs.scalars, &c.options}) {
    for (const auto& [name, value] : group->items()) lines.push_back(name + " = " + plain(value));
  }
  return join(lines, "\n");
}

}  // namespace

fs::path write_case(const Bundle& bundle, const Result* ran, const fs::path& folder) {
  const Case& c = bundle.failure.c;
  const std::string name = fmt::format("repro-{:.8}", hash_of(*c.given));
  const std::string stem = c.op + "-" + name;
  const fs::path file = folder / (stem + ".json");
  if (exists(file)) throw UsageError(file.string() + " exists already");

  Json entry = settings_of(c);
  entry["name"] = name;
  if (c.own_op) {
    entry.update({{"reference", stem + ".safetensors"}, {"kernel", c.kernel}});
  } else {
    entry.update({{"op", c.op}, {"inputs", stem + ".safetensors"}});
  }
  entry["about"] = fmt::format("From {}: {}", c.id, bundle.failure.result.findings[0].message);
  if (ran != nullptr) {
    entry["kernel"] = ran->kernel;
    for (const auto& [option, value] : c.options.items()) {
      if (!ran->behaviour.options.contains(option)) entry["options"].erase(option);
    }
  }
  write_bundle(bundle, folder / (stem + ".safetensors"));
  write_atomically(file,
                   to_text({{"format_version", 1}, {"cases", Json::array({entry})}}, 2) + "\n");
  return file;
}

Names write_report(const Bundle& bundle, const fs::path& folder) {
  const Case& c = bundle.failure.c;
  const bool scriptable =
      std::ranges::count(op_of(c).arguments, Kind::kObject, &Argument::kind) == 0;
  const bool is_in_c = op_of(c).device_kind == kGgml;
  const std::string script = is_in_c ? c_program_of(bundle) : scriptable ? script_of(bundle) : "";
  const std::string script_file = is_in_c ? "repro.c" : "repro.py";
  Names files{folder / "report.md"};
  write_atomically(
      files[0], reports::as_markdown({bundle.failure.result, c.op, c.kernel,
                                      name_of(op_of(c).working_dtype(*c.given, c.options)),
                                      is_in_c ? bundle.failure.result.contract : brief(c.contract),
                                      describe_inputs(c), script, script_file,
                                      bundle.settings.device, bundle.settings.info.fingerprint}));
  if (scriptable) write_atomically(files.emplace_back(folder / script_file), script);
  return files;
}

}  // namespace guardbit::harness
