// Which lines of Python a kernel runs.
#pragma once

#include <Python.h>

#include <numeric>
#include <unordered_set>

#include "harness/probes/torch/call_probe.h"
#include "reference/random.h"

namespace guardbit::harness {

/// While it lives, it gathers the lines of Python that run, if a search wants those and no debugger
/// is attached. It is not written in Python, which torch.compile would try to compile.
class LineRecorder {
 public:
  LineRecorder() : is_on_(records_path() && PyThreadState_Get()->c_tracefunc == nullptr) {
    if (!is_on_) return;
    lines().clear();
    PyEval_SetTrace(trace, nullptr);
  }
  ~LineRecorder() {
    if (!is_on_) return;
    PyEval_SetTrace(nullptr, nullptr);
    record_lines(std::accumulate(lines().begin(), lines().end(), uint64_t{0}));
  }
  LineRecorder(const LineRecorder&) = delete;
  LineRecorder& operator=(const LineRecorder&) = delete;

 private:
  static std::unordered_set<uint64_t>& lines() {
    thread_local std::unordered_set<uint64_t> hashes;
    return hashes;
  }

  static int trace(PyObject*, PyFrameObject* frame, int event, PyObject*) {
    if (event != PyTrace_LINE) return 0;
    PyCodeObject* const code = PyFrame_GetCode(frame);
    const reference::Random of_function =
        reference::Random(code->co_firstlineno).fork(PyUnicode_AsUTF8(code->co_name));
    lines().insert(of_function.bits(PyFrame_GetLineNumber(frame)));
    Py_DECREF(code);
    return 0;
  }

  bool is_on_;
};

}  // namespace guardbit::harness
