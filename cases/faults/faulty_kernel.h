// A faulty version is a real kernel with one fault planted in it. Most call the real op, and so
// run, and are differentiated, on whichever device it does.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

namespace guardbit::faults {

/// The schema of `guardbit::op`, under the name `faults::name.overload`.
inline c10::FunctionSchema schema_like(const std::string& op, const std::string& name,
                                       const std::string& overload = "") {
  const std::string real = "guardbit::" + op;
  c10::FunctionSchema schema = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow(real.c_str(), "")
                                   .schema()
                                   .cloneWithName("faults::" + name, overload);
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  return schema;
}

}  // namespace guardbit::faults
