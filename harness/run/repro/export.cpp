#include "harness/run/repro/export.h"

#include <algorithm>
#include <format>

#include "harness/cases/inputs.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestInlineScript = 20'000;

// A fence longer than any run of backticks inside keeps all of it text.
std::string fenced(const std::string& text, const std::string& language = "") {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += fence;
  return std::format("{0}{1}\n{2}{3}{0}\n", fence, language, reports::printable(text),
                     text.ends_with('\n') ? "" : "\n");
}

std::string describe_inputs(const Case& c) {
  const Inputs inputs = inputs_as_laid_out(c);
  Names lines;
  for (const auto& [name, tensor] : inputs.tensors) {
    lines.push_back(std::format("{}: {} {}", name, name_of(tensor.dtype), to_string(tensor.shape)));
    if (const auto where = inputs.strides.find(name); where != inputs.strides.end())
      lines.back() += std::format(", strides {}, offset {}", to_string(where->second.strides),
                                  where->second.offset);
  }
  for (const Json* group : {&inputs.scalars, &c.options}) {
    for (const auto& [name, value] : group->items()) lines.push_back(name + " = " + plain(value));
  }
  return join(lines, "\n");
}

std::string markdown_of(const Bundle& bundle, const std::string& script) {
  const auto& [c, outputs, result] = bundle.failure;
  Names environment{"kernel: " + c.kernel, "device: " + bundle.settings.device};
  const Json fingerprint = bundle.settings.info.fingerprint.flatten();
  for (const auto& [path, value] : fingerprint.items()) {
    if (!path.empty())
      environment.push_back(path.substr(path.rfind('/') + 1) + ": " + plain(value));
  }
  std::string text = std::format(
      "# A kernel for `{}` fails in {}\n\n"
      "guardbit compared it with a float64 reference, allowing for every rounding that float32 "
      "arithmetic in any order can make, and for these changes to that contract:\n\n{}\n"
      "## What happens\n\n{}\n## Inputs\n\n{}\n",
      c.op, name_of(op_of(c).working_dtype(*c.given, c.options)),
      fenced(to_text(brief(c.contract)), "json"), fenced(reports::describe(result)),
      fenced(describe_inputs(c)));
  if (!script.empty()) {
    text += "## To reproduce\n\n" +
            (script.size() > kLongestInlineScript ? "Run the attached `repro.py`.\n"
                                                  : fenced(script, "python")) +
            "\n";
  }
  return text + "## Environment\n\n" + fenced(join(environment, "\n"));
}

}  // namespace

fs::path write_case(const Bundle& bundle, const Result* ran, const fs::path& folder) {
  const Case& c = bundle.failure.c;
  const std::string name = std::format("repro-{:.8}", hash_of(*c.given));
  const std::string stem = c.op + "-" + name;
  const fs::path file = folder / (stem + ".json");
  if (exists(file)) throw UsageError(file.string() + " exists already");

  Json entry = settings_of(c);
  entry["name"] = name;
  if (c.traced) {
    entry.update({{"reference", stem + ".safetensors"}, {"kernel", c.kernel}});
  } else {
    entry.update({{"op", c.op}, {"inputs", stem + ".safetensors"}});
  }
  entry["about"] = std::format("From {}: {}", c.id, bundle.failure.result.findings[0].message);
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
  const std::vector<Argument>& arguments = op_of(bundle.failure.c).arguments;
  const bool scriptable = std::ranges::count(arguments, Kind::kObject, &Argument::kind) == 0;
  const std::string script = scriptable ? script_of(bundle) : "";
  Names files{folder / "report.md"};
  write_atomically(files[0], markdown_of(bundle, script));
  if (scriptable) write_atomically(files.emplace_back(folder / "repro.py"), script);
  return files;
}

}  // namespace guardbit::harness
