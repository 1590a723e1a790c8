// Which lines of Python a kernel runs.
#pragma once

#include <numeric>
#include <unordered_set>

#include "harness/probes/listener.h"
#include "python/binding/objects.h"
#include "reference/random.h"

namespace guardbit::python {

/// While it lives, it gathers the lines of Python that run, if a search wants those and no debugger
/// is attached. It is not written in Python, which torch.compile would try to compile.
class LineRecorder {
 public:
  LineRecorder() {
    if (harness::record_of_path() == nullptr ||
        !module_named("sys").attribute("gettrace")().is_none())
      return;
    lines().clear();
    set_trace_ = module_named("sys").attribute("settrace");
    set_trace_(Object::borrow(tracer()));
  }
  ~LineRecorder() {
    if (set_trace_.get() == nullptr) return;
    Py_XDECREF(PyObject_CallFunctionObjArgs(set_trace_.get(), Py_None, nullptr));
    harness::record_of_path()->hash_of_lines =
        std::accumulate(lines().begin(), lines().end(), uint64_t{0});
  }
  LineRecorder(const LineRecorder&) = delete;
  LineRecorder& operator=(const LineRecorder&) = delete;

 private:
  static std::unordered_set<uint64_t>& lines() {
    thread_local std::unordered_set<uint64_t> hashes;
    return hashes;
  }

  static PyObject* tracer() {
    static PyMethodDef definition{"trace", trace, METH_VARARGS, nullptr};
    static PyObject* const function = PyCFunction_New(&definition, nullptr);
    return function;
  }

  // It takes a frame, an event and a value.
  static PyObject* trace(PyObject* /*self*/, PyObject* arguments) {
    try {
      if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(arguments, 1), "line") == 0) {
        const Object frame = Object::borrow(PyTuple_GetItem(arguments, 0));
        const Object code = frame.attribute("f_code");
        const reference::Random of_function =
            reference::Random(code.attribute("co_firstlineno").integer())
                .fork(code.attribute("co_name").text());
        lines().insert(
            of_function.bits(PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.get()))));
      }
      return Object::borrow(tracer()).release();
    } catch (const Raised& raised) {
      raised.restore();
      return nullptr;
    }
  }

  Object set_trace_;
};

}  // namespace guardbit::python
