// The command lines that run a failure of `guardbit run` again.
#pragma once

#include "harness/cli/commands.h"
#include "harness/run/jobs.h"

namespace guardbit::harness {

std::string rerun_line(const RunOptions& options, const Task& task, const std::string& device);

/// For the case that ended a sweep or a search.
std::string rerun_line(const RunOptions& options, const Case& c, const SearchRecord& record);

}  // namespace guardbit::harness
