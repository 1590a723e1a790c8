#include <format>
#include <regex>

#include "harness/cli/commands.h"
#include "harness/hash.h"
#include "harness/ops/op.h"
#include "harness/paths.h"

namespace guardbit::harness {
namespace {

namespace fs = std::filesystem;

bool has_own_cases() { return fs::is_directory("cases"); }

struct Shard {
  uint64_t index = 1;
  uint64_t count = 1;

  // By hash, so that adding a case moves no other.
  bool holds(const std::string& id) const { return Hash().add(id).value() % count == index - 1; }
};

Shard parse_shard(const std::string& text) {
  std::smatch parts;
  if (std::regex_match(text, parts, std::regex(R"((\d{1,6})/(\d{1,6}))"))) {
    const Shard shard{std::stoul(parts[1]), std::stoul(parts[2])};
    if (shard.index >= 1 && shard.index <= shard.count) return shard;
  }
  throw UsageError(std::format("--shard takes I/N with I from 1 to N, not \"{}\"", text));
}

}  // namespace

fs::path default_cases() { return has_own_cases() ? "cases" : bundled("cases"); }

std::set<std::string> Selection::matching(std::set<std::string> ids) const {
  const std::string prefix = op ? find_op(*op).name + "/" : "";
  std::erase_if(ids, [&](const std::string& id) { return !id.starts_with(prefix); });
  if (!filter) return ids;
  if (ids.contains(*filter)) return {*filter};
  const bool is_pattern = filter->find_first_of("*?[") != std::string::npos;
  const std::string pattern = is_pattern ? *filter : "*" + *filter + "*";
  std::erase_if(ids, [&](const std::string& id) { return !matches_glob(pattern, id); });
  return ids;
}

std::vector<Case> Selection::load() const {
  std::vector<Case> cases = load_cases(paths.empty() ? std::vector{default_cases()} : paths);
  if (op) std::erase_if(cases, [name = find_op(*op).name](const Case& c) { return c.op != name; });
  return cases;
}

std::vector<Case> Selection::select(std::vector<Case> cases) const {
  const bool nightly = pick("tier", tier, kTiers) == "nightly";
  const Shard part = shard ? parse_shard(*shard) : Shard();
  const std::set<std::string> chosen = matching(ids_of(cases));
  const size_t total = cases.size();
  std::erase_if(cases, [&](const Case& c) {
    return !chosen.contains(c.id) || (c.tier == "nightly" && !nightly) || !part.holds(c.id);
  });
  if (cases.empty()) {
    throw UsageError(std::format("nothing is selected, out of {}; `guardbit list` shows their ids",
                                 counted(total, "case")));
  }
  return cases;
}

fs::path Selection::default_baselines() const {
  return paths.empty() && !has_own_cases() ? bundled("baselines") : "baselines";
}

}  // namespace guardbit::harness
