#include "harness/run/not_judged.h"

#include <fmt/format.h>
#include <algorithm>
#include <fstream>
#include <regex>

#include "harness/cases/supports.h"
#include "harness/ops/op.h"
#include "harness/run/worker.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostNamed = 12;

bool is_within(const fs::path& file, const fs::path& path) {
  return *proximate(file, path).begin() != "..";
}

// Which of the baselines that have no case the run was asked to cover.
class Scope {
 public:
  Scope(const StoredBaselines& stored, const std::vector<Case>& cases, const Request& request)
      : request_(request),
        runs_bundled_(!cases.empty() &&
                      (request.is_for_ggml ? is_bundled(cases.back())
                                           : !cases[0].is_user_kernel && is_bundled(cases[0]))) {
    for (const Case& c : cases) {
      entries_.insert(entry_of(c.id));
      const auto found = stored.find(c.id);
      if (found != stored.end() && found->second.source)
        sources_.emplace(found->second.source->file, found->second.source->library);
    }
  }

  bool covers(const std::string& id, const Baseline& baseline) const {
    if (request_.kernel && baseline.kernel != *request_.kernel) return false;
    const std::optional<CaseSource>& source = baseline.source;
    // With no record of where it came from, only a baseline that is surely of this run counts.
    if (!source) {
      return (request_.selection.paths.empty() && entries_.contains(entry_of(id))) ||
             (is_of_a_loaded_kernel(id, baseline) && is_mentioned(baseline.kernel));
    }
    // A file that was renamed, or is named from another folder, is known by its other baselines.
    const bool is_known = sources_.contains({source->file, source->library});
    // A declared kernel's cases come from its library. Some with a NaN are in one tier only.
    if (fs::path(source->file).filename() == source->library) {
      return !has_nan(id) && (is_known || is_loaded(source->library)) &&
             (request_.selection.paths.empty() || request_.with_bundled);
    }
    if (source->file != kBundledSource)
      return (is_known && !fs::exists(source->file)) || is_asked_for(source->file);
    if (source->library.empty()) return runs_bundled_;
    return (is_known || is_loaded(source->library)) && is_of_a_loaded_kernel(id, baseline);
  }

 private:
  bool is_loaded(const std::string& name) const {
    return std::ranges::any_of(request_.libraries,
                               [&](const fs::path& file) { return file.filename() == name; });
  }

  // Whether a loaded Python file has the kernel's name as a word, as a failed import leaves it.
  bool is_mentioned(const std::string& kernel) const {
    const std::string name = op_named_by(kernel).value_or("");
    const std::regex word("(^|[^.\\w])" + name + "\\b");
    for (const std::string& library : request_.libraries) {
      std::ifstream in(is_python_file(library) && !name.empty() ? library : "");
      for (std::string line; std::getline(in, line);) {
        if (line.find(name) != std::string::npos && std::regex_search(line.substr(0, 1000), word))
          return true;
      }
    }
    return false;
  }

  bool is_asked_for(const fs::path& file) const {
    const std::vector<fs::path>& paths = request_.selection.paths;
    if (file.empty()) return false;
    if (paths.empty()) return is_within(file, "cases");
    return std::ranges::any_of(paths, [&](const fs::path& path) { return is_within(file, path); });
  }

  // Whether this command would run the kernel on that bundled case, if a library still offered it.
  bool is_of_a_loaded_kernel(const std::string& id, const Baseline& baseline) const {
    if (request_.libraries.empty() || (!request_.selection.paths.empty() && !request_.with_bundled))
      return false;
    const auto bundled = std::ranges::find_if(
        bundled_cases(), [entry = entry_of(id)](const Case& c) { return c.id.starts_with(entry); });
    return bundled != bundled_cases().end() && baseline.kernel != bundled->kernel &&
           (request_.kernel || op_named_by(baseline.kernel) == bundled->op);
  }

  const Request& request_;
  bool runs_bundled_;
  std::set<std::string> entries_;
  std::set<std::pair<std::string, std::string>> sources_;
};

}  // namespace

IdleBaselines find_idle_baselines(const StoredBaselines& stored, const std::vector<Case>& cases,
                                  const Request& request) {
  const std::set<std::string> existing = ids_of(cases);
  std::set<std::string> ids = existing;
  for (const auto& [id, baseline] : stored) ids.insert(id);
  const Scope scope(stored, cases, request);
  IdleBaselines idle;
  for (const std::string& id : request.selection.matching(std::move(ids))) {
    if (existing.contains(id) ||
        !is_selected(id, stored.at(id), request.selection.is_nightly(), request.dtypes))
      continue;
    if (scope.covers(id, stored.at(id))) {
      idle.unreached.push_back(id);
    } else {
      ++idle.of_others;
    }
  }
  return idle;
}

Names find_unused_inputs(const std::vector<Case>& selected, const Request& request,
                         const std::map<std::string, Names>& kernels_by_library) {
  std::set<std::string> files;
  std::set<std::string> kernels;
  for (const Case& c : selected) {
    files.insert(c.file);
    kernels.insert(c.kernel);
  }
  Names unused;
  for (const fs::path& path : request.selection.paths) {
    if (std::ranges::none_of(files, [&](const fs::path& file) { return is_within(file, path); }))
      unused.push_back(fmt::format("{}, since none of its cases is selected", path.string()));
  }
  const auto is_named_after_its_op = [](const Case& c) { return op_named_by(c.kernel) == c.op; };
  if (!request.libraries.empty() && !request.kernel && std::ranges::none_of(selected, is_bundled) &&
      !request.with_bundled && std::ranges::any_of(selected, is_named_after_its_op))
    unused.emplace_back("the bundled cases, which --with-bundled adds");
  for (auto [library, offered] : kernels_by_library) {
    const size_t count = offered.size();
    std::erase_if(offered, [&](const std::string& name) {
      return std::ranges::any_of(kernels, [&](const auto& k) { return is_among(k, {name}); });
    });
    if (count == 0) unused.push_back(library + ", which offers no kernel");
    if (offered.empty()) continue;
    // The likeliest to be meant as kernels come first.
    std::ranges::stable_partition(offered,
                                  [](const auto& k) { return op_named_by(k).has_value(); });
    const size_t others = offered.size() - std::min(offered.size(), kMostNamed);
    offered.resize(offered.size() - others);
    unused.push_back(fmt::format("{}{} of {}, which no selected case runs", join(offered),
                                 others > 0 ? fmt::format(" and {} more", others) : "",
                                 fs::path(library).filename().string()));
  }
  return unused;
}

}  // namespace guardbit::harness
