#include "harness/cli/rerun.h"

namespace guardbit::harness {
namespace {

// All but what selects the case.
Names command_for(const RunOptions& options, const Case& c, const std::string& device,
                  const Names& paths, const Names& selection, uint64_t seed) {
  Names words{"guardbit", "run"};
  if (options.task) words = {"guardbit", "task", *options.task, options.libraries[0]};
  const bool is_declared = is_python_file(c.file);
  if (!is_declared) words.insert(words.end(), paths.begin(), paths.end());
  const auto add = [&](const char* flag, const std::string& value) {
    words.insert(words.end(), {flag, value});
  };
  if (options.reduce) add("--reduce", std::to_string(*options.reduce));
  if (!is_declared && (c.is_user_kernel || c.draw || options.contract || options.supports))
    add("--op", c.op);
  words.insert(words.end(), selection.begin(), selection.end());
  if (device != "cpu") add("--device", device);
  if (c.tier != "quick") add("--tier", c.tier);
  if (options.kernel) add("--kernel", *options.kernel);
  // With no seed named, the nightly tier would add a fresh one.
  if (seed != kDefaultSeed || c.tier != "quick") add("--seed", std::to_string(seed));
  for (const std::string& library : options.task ? Names() : options.libraries)
    add("--load", library);
  if (options.allow_new) words.emplace_back("--allow-new");
  if (c.is_user_kernel && !is_declared && !options.is_for_ggml &&
      (options.with_bundled || std::filesystem::is_directory("cases")))
    words.emplace_back("--with-bundled");
  if (options.contract) add("--contract", *options.contract);
  if (options.supports) add("--supports", *options.supports);
  if (options.baselines) add("--baselines", *options.baselines);
  return words;
}

}  // namespace

std::string rerun_line(const RunOptions& options, const Task& task, const std::string& device) {
  const Case& c = *task.c;
  return shell_command(
      command_for(options, c, device, options.selection.paths.empty() ? Names() : Names{c.file},
                  {"--filter", c.id}, task.seed.value_or(options.seed.value_or(kDefaultSeed))));
}

// The search starts from the listed cases, so the same ones must be selected.
std::string rerun_line(const RunOptions& options, const Case& c, const SearchRecord& record) {
  Names selection;
  if (options.selection.filter) selection = {"--filter", *options.selection.filter};
  for (const std::string& dtype : options.dtypes)
    selection.insert(selection.end(), {"--dtype", dtype});
  if (!record.is_sweep) {
    selection.insert(selection.end(), {"--search-seed", std::to_string(record.seed),
                                       "--search-cases", std::to_string(record.tried)});
  }
  const Names paths(options.selection.paths.begin(), options.selection.paths.end());
  return shell_command(command_for(options, c, record.device, paths, selection,
                                   options.seed.value_or(kDefaultSeed)));
}

}  // namespace guardbit::harness
