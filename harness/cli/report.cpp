#include <reproc++/run.hpp>

#include <fmt/format.h>
#include <algorithm>
#include <list>

#include "harness/cli/commands.h"
#include "harness/results/journal.h"
#include "harness/results/merge.h"
#include "reports/files.h"
#include "reports/overview.h"
#include "reports/terminal.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

constexpr int kBenchVersion = 1;

bool is_same(const fs::path& a, const fs::path& b) {
  return exists(a) && exists(b) && equivalent(a, b);
}

class Reader {
 public:
  Reader(Merge& merge, fs::path out) : merge_(merge), out_(std::move(out)) {}

  void read(const fs::path& input) {
    if (!exists(input)) throw UsageError("there is no such folder or file");
    if (is_directory(input)) {
      if (!read_tree(input)) throw UsageError("it holds no results");
    } else if (input.extension() == ".gz") {
      read(unpack(input));
    } else if (input.filename() == "bench.json") {
      read_benchmarks(input);
    } else {
      merge_.add(read_run(input), input.parent_path());
    }
  }

 private:
  fs::path unpack(const fs::path& archive) {
    const fs::path folder = unpacked_.emplace_back() / "";
    reproc::options options;
    options.redirect.err.type = reproc::redirect::pipe;
    std::string complaint;
    const auto [status, error] =
        reproc::run(Names{"tar", "-xzf", absolute(archive), "-C", folder}, options,
                    reproc::sink::null, reproc::sink::string(complaint));
    if (status != 0 || error) throw UsageError("it cannot be unpacked: " + complaint);
    return folder;
  }

  // Passes over an earlier merge in `out_`. One elsewhere must not hide newer runs below it.
  bool read_tree(const fs::path& folder) {
    bool found = exists(folder / "bench.json");
    if (found) read_benchmarks(folder / "bench.json");
    if (exists(folder / "results.json")) {
      merge_.add(read_run(folder), folder);
      found = true;
    } else if (const std::optional<JournalContents> journal = read_journal(folder / kJournalName)) {
      merge_.add(journal->run, folder);
      found = true;
    }
    for (const fs::path& entry : std::set<fs::path>(fs::directory_iterator(folder), {})) {
      if (is_directory(symlink_status(entry)) && !is_same(entry, out_)) found |= read_tree(entry);
    }
    return found;
  }

  void read_benchmarks(const fs::path& file) {
    const Json document = read_json(file);
    require_format_version(document, kBenchVersion, file);
    for (const Json& outcome : document.at("results")) {
      for (const char* key : {"id", "device", "status"}) outcome.at(key).get<std::string>();
    }
    merge_.add_benchmarks(document);
  }

  Merge& merge_;
  fs::path out_;
  std::list<ScratchFolder> unpacked_;
};

// The search for runs passes over the merge's own folder, which must then not be one of them.
void refuse_to_drop_a_run(const ReportOptions& options) {
  if (!exists(options.out / kJournalName)) return;
  for (const fs::path& input : options.inputs) {
    if (*proximate(absolute(options.out), absolute(input)).begin() == "..") continue;
    throw UsageError(fmt::format("{} holds one of the runs in {}; choose another --out",
                                 options.out.string(), input.string()));
  }
}

}  // namespace

int report_command(const ReportOptions& options) {
  const auto is_in_out = [&](const fs::path& input) {
    return is_same(input, options.out) || is_same(input, options.out / "results.json");
  };
  if (std::ranges::none_of(options.inputs, is_in_out)) {
    refuse_to_drop_a_run(options);
    reports::remove_files(options.out);
  }

  Merge merge;
  Reader reader(merge, options.out);
  for (const fs::path& input : options.inputs) {
    const std::string name = (input / "").lexically_normal();
    try {
      reader.read(input);
      merge.set_unread(name, std::nullopt);
    } catch (const std::exception& error) {
      const std::string reason = fmt::format("cannot merge {}: {}", input.string(), error.what());
      if (is_in_out(input)) throw UsageError(reason);  // What cannot be read is not written over.
      merge.set_unread(name, reason);
    }
  }
  for (const std::string& pattern : options.expected_devices) merge.expect_device(pattern);
  Run run = merge.finish(options.out);
  run.require_baseline |= options.require_baseline;
  const fs::path results_file = reports::write_files(run, options.out);

  reports::Terminal terminal(run.results.size(), options.verbose);
  for (const Result& result : run.results) terminal.finished(result);
  terminal.summarise(run, results_file);
  return reports::verdict_of(run).exit_status;
}

}  // namespace guardbit::harness
