// What `guardbit repro --report` writes for a kernel's maintainers.
#pragma once

#include <string>
#include <string_view>

#include "harness/results/result.h"

namespace guardbit::reports {

struct BugReport {
  harness::Result result;
  std::string op;
  std::string kernel;
  std::string dtype;
  harness::Json contract;
  std::string inputs;  ///< A line for each.
  std::string script;  ///< Empty, if there is none.
  std::string script_file;
  std::string device;
  harness::Json fingerprint;
};

std::string as_markdown(const BugReport& report);

/// script_preamble.py, with which every stand-alone script starts.
extern const std::string_view kScriptPreamble;
/// ggml_program.c.in, a format string for the stand-alone program of a node.
extern const std::string_view kGgmlProgram;

}  // namespace guardbit::reports
