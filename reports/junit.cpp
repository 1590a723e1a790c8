#include <pugixml.hpp>

#include <sstream>

#include "reports/files.h"
#include "reports/overview.h"
#include "reports/terminal.h"
#include "reports/text.h"

namespace guardbit::reports {
namespace {

using harness::Result;
using harness::Run;
using harness::Status;

// libxml2 refuses a text of more than 10 MB, and no CI's page shows nearly as much.
constexpr size_t kLongestDetails = 16'000;
constexpr size_t kLongestAttribute = 1'000;

void set(pugi::xml_node node, const char* name, const std::string& value) {
  node.append_attribute(name) = clipped(value, kLongestAttribute).c_str();
}

// Adds one to a total of a test's suite, and of the whole.
void count(pugi::xml_node test, const char* total) {
  for (const pugi::xml_node parent : {test.parent(), test.parent().parent()})
    parent.attribute(total) = parent.attribute(total).as_llong() + 1;
}

pugi::xml_node add_group(pugi::xml_node parent, const char* element, const std::string& name) {
  pugi::xml_node group = parent.append_child(element);
  set(group, "name", name);
  for (const char* total : {"tests", "failures", "errors", "skipped"})
    group.append_attribute(total) = 0;
  return group;
}

pugi::xml_node add_test(pugi::xml_node suite, const std::string& name) {
  const pugi::xml_node test = suite.append_child("testcase");
  set(test, "classname", suite.attribute("name").value());
  set(test, "name", name);
  count(test, "tests");
  return test;
}

void add_failure(pugi::xml_node test, bool is_error, const std::string& type,
                 const std::string& message, const std::string& details) {
  const pugi::xml_node failure = test.append_child(is_error ? "error" : "failure");
  set(failure, "type", type);
  set(failure, "message", message);
  failure.text() = clipped(details, kLongestDetails).c_str();
  count(test, is_error ? "errors" : "failures");
}

void add_result(pugi::xml_node suite, const Result& result, const Run& run) {
  pugi::xml_node test = add_test(suite, name_of(result));
  if (fails(result, run)) {
    const std::string message = result.findings.empty()
                                    ? "no baseline speaks for this case"
                                    : result.findings[0].check + ": " + result.findings[0].message;
    const bool is_error = result.status == Status::kError || result.status == Status::kInconclusive;
    add_failure(test, is_error, harness::plain(result.status), message, describe(result));
  } else if (result.status == Status::kSkipped || result.status == Status::kKnownFailure) {
    set(test.append_child("skipped"), "message",
        std::string(words(result.status).total) + ": " + harness::join(result.notes, "; "));
    count(test, "skipped");
  }
}

}  // namespace

std::string as_junit(const Run& run) {
  pugi::xml_document document;
  const pugi::xml_node root = add_group(document, "testsuites", "guardbit");
  if (const harness::Findings problems = problems_of(run); !problems.empty()) {
    const pugi::xml_node suite = add_group(root, "testsuite", "run");
    for (const harness::Finding& problem : problems) {
      add_failure(add_test(suite, problem.message), /*is_error=*/true, problem.check,
                  problem.message, problem.message);
    }
  }

  if (const harness::Names lines = not_judged(run); !lines.empty()) {
    pugi::xml_node properties =
        add_group(root, "testsuite", "not judged").append_child("properties");
    for (const std::string& line : lines) {
      const pugi::xml_node property = properties.append_child("property");
      set(property, "name", "not judged");
      set(property, "value", line);
    }
  }

  std::map<std::string, pugi::xml_node> suites;
  for (const Result& result : run.results) {
    const std::string name = device_type(result, run) + "." + result.op;
    pugi::xml_node& suite = suites[name];
    if (suite.empty()) suite = add_group(root, "testsuite", name);
    add_result(suite, result, run);
  }
  std::ostringstream text;
  document.save(text, " ", pugi::format_default, pugi::encoding_utf8);
  return text.str();
}

}  // namespace guardbit::reports
