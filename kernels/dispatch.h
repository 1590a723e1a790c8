// Finds the dispatcher op behind a public function.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace guardbit {

/// The op of this name, to be called with the C++ signature that its backends share.
template <class Signature>
c10::TypedOperatorHandle<Signature> find_op(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

}  // namespace guardbit
