// The page's template gets what concerns the whole run; its script gets the results.
#include <inja/inja.hpp>

#include <algorithm>
#include <set>

#include "reports/comparison.h"
#include "reports/files.h"
#include "reports/overview.h"
#include "reports/page_sources.h"
#include "reports/searches.h"
#include "reports/text.h"

namespace guardbit::reports {
namespace {

using harness::Json;
using harness::Result;
using harness::Run;

constexpr size_t kLongestText = 16'000;

template <typename Change>
void change_texts(Json& value, const Change& change) {
  if (value.is_string()) value = change(value.get_ref<const std::string&>());
  if (!value.is_structured()) return;
  for (Json& item : value) change_texts(item, change);
}

// JSON that cannot end the script element that holds it.
std::string script_data(Json value) {
  change_texts(value, [](const std::string& text) { return clipped(text, kLongestText); });
  std::string out;
  for (const char c : harness::to_text(value)) {
    if (c == '<') {
      out += "\\u003c";
    } else {
      out += c;
    }
  }
  return out;
}

std::string results_data(const Run& run) {
  std::string text = "[";
  for (const Result& result : run.results) {
    Json entry = result;
    entry["type"] = device_type(result, run);
    entry["name"] = name_of(result);
    if (result.bundle)
      entry["repro"] = harness::shell_command({"guardbit", "repro", *result.bundle});
    for (const char* key : {"id", "seed", "bundle", "common_rules", "score_is_portable",
                            "shared_process", "source", "contract"})
      entry.erase(key);
    std::erase_if(entry.get_ref<Json::object_t&>(),
                  [](const auto& member) { return member.second.empty(); });
    text += (text.size() == 1 ? "\n" : ",\n") + script_data(std::move(entry));
  }
  return text + "]";
}

Json searches_of(const Run& run) {
  Json all = Json::array();
  for (const harness::SearchRecord& record : combined(run.searches)) {
    all.push_back(record);
    all.back().update({{"headline", search_headline(record)}, {"details", search_details(record)}});
  }
  return all;
}

Json devices_of(const Run& run) {
  std::set<Json> devices;
  for (const auto& [name, device] : run.devices) {
    Json facts = Json::array();
    const Json leaves = device.fingerprint.flatten();
    for (const auto& [path, value] : leaves.items()) {
      if (value.is_null() || value == false) continue;
      facts.push_back(
          {{"name", path.substr(path.rfind('/') + 1)}, {"value", harness::plain(value)}});
    }
    devices.insert(Json{{"name", device.type}, {"machine", device.machine()}, {"facts", facts}});
  }
  return devices;
}

}  // namespace

std::string as_page(const Run& run) {
  const auto is_new_and_fails = [&](const Result& result) {
    return result.status == harness::Status::kNew && fails(result, run);
  };
  const Verdict verdict = verdict_of(run);
  Json page{{"version", GUARDBIT_VERSION},
            {"failed", verdict.exit_status != 0},
            {"verdict", verdict.name},
            {"judged", judged_in_words(run)},
            {"not_judged", not_judged(run)},
            {"cases", harness::counted(std::ssize(run.results), "case")},
            {"totals", in_words(totals_of(run))},
            {"problems", problems_of(run)},
            {"require_baseline",
             run.require_baseline || std::ranges::any_of(run.results, is_new_and_fails)},
            {"commit", run.commit.value_or("")},
            {"seed", run.seed},
            {"devices", devices_of(run)},
            {"agreement", agreement_within(run)}};
  change_texts(
      page, [](const std::string& text) { return inja::htmlescape(clipped(text, kLongestText)); });
  // Only these five are not escaped for HTML.
  page["style"] = kPageStyle;
  page["script"] = kPageScript;
  page["results"] = results_data(run);
  page["benchmarks"] = script_data(run.benchmarks);
  page["searches"] = script_data(searches_of(run));
  return inja::render(kPageTemplate, page);
}

}  // namespace guardbit::reports
