#include "audit/table.h"

#include <fmt/format.h>
#include <algorithm>

#include "harness/verdict/common_rules.h"

namespace guardbit::audit {

using namespace harness;

namespace {

constexpr int kLeastRightPercent = 80;
constexpr size_t kProblemsShown = 3;
const std::vector<size_t> kKernelColumns{56, 22, 24, 24, 0};
const std::vector<size_t> kTotalColumns{32, 14, 0};

std::string title_of(const Outcome& outcome) {
  return outcome.tested.op + "/" + outcome.tested.name;
}

std::string verdict_of(const Outcome& outcome) {
  if (outcome.tested.is_sound())
    return outcome.problems.empty() ? "sound: passes" : "REJECTED: " + join(outcome.checks);
  return outcome.problems.empty() ? join(outcome.checks) : "SURVIVES";
}

std::string rules_among(const std::set<std::string>& objecting) {
  Names rules;
  std::ranges::copy_if(kCommonRules, std::back_inserter(rules),
                       [&](const std::string& rule) { return objecting.contains(rule); });
  return rules.size() == kCommonRules.size() ? "all" : rules.empty() ? "none" : join(rules);
}

std::string cause_of(const Outcome& outcome) {
  if (outcome.cause == CauseScore::kWrong) return "WRONG: " + outcome.named_cause;
  return outcome.cause == CauseScore::kUnknown ? "unknown" : outcome.named_cause;
}

struct CauseTotals {
  int64_t right;
  int64_t unknown;
  int64_t wrong;

  explicit CauseTotals(const std::vector<Outcome>& outcomes)
      : right(std::ranges::count(outcomes, CauseScore::kRight, &Outcome::cause)),
        unknown(std::ranges::count(outcomes, CauseScore::kUnknown, &Outcome::cause)),
        wrong(std::ranges::count(outcomes, CauseScore::kWrong, &Outcome::cause)) {}

  int64_t all() const { return right + unknown + wrong; }
};

}  // namespace

std::string Table::row(const Names& cells, const std::vector<size_t>& widths) const {
  if (markdown_) return "| " + join(cells, " | ") + " |\n";
  std::string text;
  for (size_t i = 0; i < cells.size(); ++i)
    text += cells[i] + std::string(std::max(widths[i], cells[i].size()) - cells[i].size() + 2, ' ');
  return text.erase(text.find_last_not_of(' ') + 1) + "\n";
}

std::string Table::head(const Names& cells, const std::vector<size_t>& widths) const {
  return row(cells, widths) + (markdown_ ? row(Names(cells.size(), "---"), widths) : "");
}

std::string Table::heading() const {
  Names cells{"Kernel", "Checks that fail"};
  if (settings_.rules) cells.insert(cells.end(), {"Rules, normal inputs", "Rules, all inputs"});
  if (settings_.causes) cells.emplace_back("Cause");
  return head(cells, kKernelColumns);
}

std::string Table::line(const Outcome& outcome) const {
  Names cells{markdown_ ? "`" + title_of(outcome) + "`" : title_of(outcome), verdict_of(outcome)};
  if (settings_.rules) {
    cells.push_back(rules_among(outcome.rules.on_normal_inputs));
    for (const std::string& rule : outcome.quantized_rules.value_or(std::set<std::string>()))
      cells.back() = cells.back() == "none" ? rule : cells.back() + ", " + rule;
    cells.push_back(rules_among(outcome.rules.on_all_inputs));
  }
  if (settings_.causes) cells.push_back(cause_of(outcome));
  return row(cells, kKernelColumns);
}

std::string Table::totals(const std::vector<Outcome>& outcomes) const {
  std::string text = head({"Judge", "Faults caught", "Sound kernels rejected"}, kTotalColumns);
  const auto add = [&](const std::string& judge, const auto& objects, bool of_quantized = false) {
    const auto share = [&](bool sound) {
      const auto is_kind = [&](const Outcome& o) {
        return o.tested.is_sound() == sound && (!of_quantized || o.quantized_rules);
      };
      const auto counts = [&](const Outcome& o) { return is_kind(o) && objects(o); };
      return fmt::format("{} of {}", std::ranges::count_if(outcomes, counts),
                         std::ranges::count_if(outcomes, is_kind));
    };
    text += row({judge, share(false), share(true)}, kTotalColumns);
  };
  const auto we_object = [](const Outcome& o) { return o.problems.empty() != o.tested.is_sound(); };
  add("guardbit, " + counted(settings_.seeds, "seed"), we_object);
  for (const std::string& rule : settings_.rules ? kCommonRules : Names()) {
    add(rule + ", normal inputs",
        [&](const Outcome& o) { return o.rules.on_normal_inputs.contains(rule); });
    add(rule + ", all inputs",
        [&](const Outcome& o) { return o.rules.on_all_inputs.contains(rule); });
  }
  if (std::ranges::any_of(outcomes,
                          [](const Outcome& o) { return o.quantized_rules.has_value(); })) {
    add("guardbit, quantised products", we_object, /*of_quantized=*/true);
    for (const std::string& rule : kQuantizedRules) {
      const auto objects = [&](const Outcome& o) {
        return o.quantized_rules && o.quantized_rules->contains(rule);
      };
      add(rule + ", quantised products", objects, /*of_quantized=*/true);
    }
  }
  const CauseTotals causes(outcomes);
  if (causes.all() == 0) return text;
  return text + fmt::format("\nCauses of {}: {} right ({}%), {} unknown, {} wrong.\n",
                            counted(causes.all(), "numerical fault"), causes.right,
                            100 * causes.right / causes.all(), causes.unknown, causes.wrong);
}

Names complaints(const std::vector<Outcome>& outcomes) {
  Names all;
  for (const Outcome& outcome : outcomes) {
    const Names& problems = outcome.problems;
    for (size_t i = 0; i < std::min(problems.size(), kProblemsShown); ++i)
      all.push_back(title_of(outcome) + " " + problems[i]);
    if (problems.size() > kProblemsShown)
      all.push_back(
          fmt::format("{}: {} more", title_of(outcome), problems.size() - kProblemsShown));
    if (outcome.cause == CauseScore::kWrong) {
      all.push_back(fmt::format("{} is put down to \"{}\", not \"{}\", by {}", title_of(outcome),
                                outcome.named_cause, outcome.tested.causes[0],
                                outcome.wrong_cause));
    }
  }
  if (const CauseTotals causes(outcomes); 100 * causes.right < kLeastRightPercent * causes.all())
    all.push_back(fmt::format("under {}% of the causes are right", kLeastRightPercent));
  return all;
}

}  // namespace guardbit::audit
