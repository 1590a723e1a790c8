#include "harness/results/coverage.h"

#include <fmt/format.h>
#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "harness/base/hash.h"

namespace guardbit::harness {
namespace {

constexpr uint64_t kMaxShards = 999'999;
constexpr size_t kShardsNamed = 10;

std::optional<uint64_t> whole_number(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return end == text.end() && error == std::errc() ? std::optional(value) : std::nullopt;
}

std::optional<uint64_t> array_task(const std::string& what) {
  const char* const text = std::getenv(("SLURM_ARRAY_TASK_" + what).c_str());
  return text == nullptr ? std::nullopt : whole_number(text);
}

// The shards of one request on one device type, by how many there are to be.
using Splits = std::map<uint64_t, std::vector<const Part*>>;

// Nothing, if every shard of the split has finished.
Names missing_from(uint64_t count, const std::vector<const Part*>& parts) {
  // One machine's run does not make up for another's that was cut short.
  std::map<std::pair<uint64_t, std::string>, bool> on_machine;
  for (const Part* part : parts) on_machine[{part->shard.index, part->machine}] |= part->finished;
  std::map<uint64_t, bool> finished;
  for (const auto& [key, done] : on_machine)
    finished.emplace(key.first, true).first->second &= done;
  Names problems;
  for (uint64_t index = 1; index <= count; ++index) {
    const auto found = finished.find(index);
    if (found != finished.end() && found->second) continue;
    if (problems.size() == kShardsNamed) {
      problems.emplace_back("and more");
      break;
    }
    const std::string name = count == 1 ? "the run" : fmt::format("shard {}/{}", index, count);
    problems.push_back(name + (found == finished.end() ? " is missing" : " did not finish"));
  }
  return problems;
}

// Whether some machine started on the request, and finished none of it.
bool has_abandoned_machine(const Splits& splits) {
  std::map<std::string, bool> finished;
  for (const auto& [count, parts] : splits) {
    for (const Part* part : parts) finished[part->machine] |= part->finished;
  }
  return std::ranges::any_of(finished, [](const auto& machine) { return !machine.second; });
}

void check_shards(const Coverage& coverage, Findings& gaps) {
  std::map<std::string, std::map<std::string, Splits>> types;
  for (const Part& part : coverage.parts)
    types[part.device_type][part.request][part.shard.count].push_back(&part);
  for (const auto& [type, requests] : types) {
    for (const auto& [request, splits] : requests) {
      Names problems;
      for (const auto& [count, parts] : splits)
        problems.push_back(join(missing_from(count, parts)));
      if (std::erase(problems, "") > 0 && !has_abandoned_machine(splits)) continue;
      std::string message = fmt::format("on {}, {}", type, join(problems, "; "));
      if (requests.size() > 1) {
        message += fmt::format(
            " (of request {}; other results there are of a different request: other cases, "
            "kernels or flags)",
            request);
      }
      gaps.push_back({"shards", message});
    }
  }
}

void check_sameness(const Coverage& coverage, Findings& gaps) {
  std::set<std::string> commits;
  std::set<std::string> seeds;
  for (const Part& part : coverage.parts) {
    commits.insert(part.commit.value_or("none recorded (`run --commit` sets one)"));
    seeds.insert(std::to_string(part.seed));
  }
  const auto check = [&](const char* what, const std::set<std::string>& values) {
    if (values.size() < 2) return;
    gaps.push_back({what, fmt::format("these results are of different {}: {}", what,
                                      join(Names(values.begin(), values.end())))});
  };
  check("commits", commits);
  check("seeds", seeds);
}

void check_devices(const Coverage& coverage, const Run& run, Findings& gaps) {
  std::set<std::string> ran;
  for (const Result& result : run.results) {
    const auto device = run.devices.find(result.device);
    if (result.status != Status::kSkipped && device != run.devices.end())
      ran.insert({device->second.type, device->second.kind});
  }
  for (const std::string& expected : coverage.expected_devices) {
    if (std::ranges::any_of(ran, [&](const auto& name) { return matches_glob(expected, name); }))
      continue;
    gaps.push_back(
        {"devices", fmt::format("no case ran on the expected device {}; there are: {}", expected,
                                ran.empty() ? "none" : join({ran.begin(), ran.end()}))});
  }
}

}  // namespace

// By hash, so that adding a case moves no other.
bool Shard::holds(const std::string& id) const {
  return Hash().add(id).value() % count == index - 1;
}

Shard parse_shard(const std::string& text) {
  const size_t slash = std::min(text.find('/'), text.size());
  const Shard shard{whole_number(text.substr(0, slash)).value_or(0),
                    whole_number(text.substr(std::min(slash + 1, text.size()))).value_or(0)};
  if (shard.index >= 1 && shard.index <= shard.count && shard.count <= kMaxShards) return shard;
  throw UsageError(fmt::format("--shard takes I/N with I from 1 to N, not \"{}\"", text));
}

// A task is told only its own number and the array's ends and size. If every task finds itself on
// the even spacing that those imply, the array is evenly spaced.
std::optional<Shard> slurm_shard() {
  const std::optional<uint64_t> id = array_task("ID");
  if (!id) return std::nullopt;
  const std::optional<uint64_t> first = array_task("MIN");
  const std::optional<uint64_t> last = array_task("MAX");
  const std::optional<uint64_t> count = array_task("COUNT");
  if (count == 1) return Shard();
  if (first && count > 1 && count <= kMaxShards && id >= first) {
    const uint64_t span = last ? *last - *first : (*count - 1) * array_task("STEP").value_or(1);
    const uint64_t step = span / (*count - 1);
    const uint64_t offset = *id - *first;
    if (step > 0 && span % (*count - 1) == 0 && offset % step == 0 && offset <= span)
      return Shard{offset / step + 1, *count};
  }
  throw UsageError(fmt::format(
      "task {} cannot tell its place in this Slurm array, which is not an evenly spaced range; "
      "give --shard I/N",
      *id));
}

std::string origin_of(const std::string& path) {
  return Hash().add(std::filesystem::absolute(path).string()).hex();
}

bool is_one_of_several_shards(const Run& run) {
  std::set<Json> shards;
  for (const Json& part : run.coverage.value("parts", Json::array()))
    shards.insert(part.at("shard"));
  return shards.size() == 1 && shards.begin()->at("count") > 1;
}

std::map<std::string, std::set<std::string>> unreached_baselines(const Run& run) {
  std::map<std::string, std::set<std::string>> unreached;
  for (const Part part : run.coverage.value("parts", Json::array()))
    unreached[part.device_type].insert(part.unreached.begin(), part.unreached.end());
  for (const Result& result : run.results) {
    const auto device = run.devices.find(result.device);
    if (result.status != Status::kSkipped && device != run.devices.end())
      unreached[device->second.type].erase(result.id);
  }
  std::erase_if(unreached, [](const auto& entry) { return entry.second.empty(); });
  return unreached;
}

Findings find_gaps(const Coverage& coverage, const Run& run) {
  Findings gaps;
  for (const auto& [input, reason] : coverage.unread) gaps.push_back({"inputs", reason});
  check_sameness(coverage, gaps);
  check_shards(coverage, gaps);
  check_devices(coverage, run, gaps);
  return gaps;
}

}  // namespace guardbit::harness
