// Python's objects, through its limited API: one build then serves every Python from 3.10 on.
#pragma once

#include <Python.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace guardbit::python {

class Gil {
 public:
  Gil() : state_(PyGILState_Ensure()) {}
  ~Gil() { PyGILState_Release(state_); }
  Gil(const Gil&) = delete;
  Gil& operator=(const Gil&) = delete;

 private:
  PyGILState_STATE state_;
};

/// A reference that may be copied and dropped without the GIL. All else needs it, and throws
/// Raised for a Python exception.
class Object {
 public:
  Object() = default;
  Object(const Object& other) : pointer_(other.pointer_) {
    const Gil gil;
    Py_XINCREF(pointer_);
  }
  Object(Object&& other) noexcept : pointer_(std::exchange(other.pointer_, nullptr)) {}
  Object& operator=(Object other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() {
    if (pointer_ == nullptr || Py_IsInitialized() == 0) return;
    const Gil gil;
    Py_DECREF(pointer_);
  }

  /// Takes over a new reference. Null stands for the exception that is set.
  static Object take(PyObject* pointer);
  static Object borrow(PyObject* pointer) {
    Py_XINCREF(pointer);
    return take(pointer);
  }

  PyObject* get() const { return pointer_; }
  PyObject* release() { return std::exchange(pointer_, nullptr); }
  bool is_none() const { return pointer_ == Py_None; }

  Object attribute(const char* name) const { return take(PyObject_GetAttrString(pointer_, name)); }
  Object operator[](Py_ssize_t index) const { return take(PySequence_GetItem(pointer_, index)); }
  template <typename... Arguments>
  Object operator()(const Arguments&... arguments) const;

  /// Of any iterable.
  std::vector<Object> items() const {
    const Object list = take(PySequence_List(pointer_));
    std::vector<Object> all;
    for (Py_ssize_t i = 0; i < PyList_Size(list.get()); ++i) all.push_back(list[i]);
    return all;
  }
  /// As `str` gives it, in UTF-8.
  std::string text() const {
    const Object bytes =
        take(PyUnicode_AsEncodedString(take(PyObject_Str(pointer_)).get(), "utf-8", "replace"));
    return {PyBytes_AsString(bytes.get()), static_cast<size_t>(PyBytes_Size(bytes.get()))};
  }
  /// Of a file's name.
  std::string path() const {
    return PyBytes_AsString(take(PyUnicode_EncodeFSDefault(pointer_)).get());
  }
  int64_t integer() const { return checked(PyLong_AsLongLong(pointer_)); }
  double number() const { return checked(PyFloat_AsDouble(pointer_)); }

 private:
  template <typename Number>
  static Number checked(Number x) {
    if (x == -1 && PyErr_Occurred() != nullptr) take(nullptr);
    return x;
  }

  PyObject* pointer_ = nullptr;
};

/// A Python exception. It is no std::exception, so that Ctrl-C passes the handlers that take those
/// for a kernel's crash.
struct __attribute__((visibility("default"))) Raised {
  Object exception;

  void restore() const {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception.get());
  }
};

inline Object Object::take(PyObject* pointer) {
  Object object;
  object.pointer_ = pointer;
  if (pointer != nullptr) return object;
  Object type;
  Object traceback;
  PyErr_Fetch(&type.pointer_, &object.pointer_, &traceback.pointer_);
  PyErr_NormalizeException(&type.pointer_, &object.pointer_, &traceback.pointer_);
  if (traceback.pointer_ != nullptr) PyException_SetTraceback(object.pointer_, traceback.pointer_);
  throw Raised{std::move(object)};
}

inline Object none() { return Object::borrow(Py_None); }
inline Object module_named(const char* name) { return Object::take(PyImport_ImportModule(name)); }

inline Object to_python(const Object& object) { return object; }
inline Object to_python(bool flag) { return Object::take(PyBool_FromLong(flag ? 1 : 0)); }
inline Object to_python(int64_t whole) { return Object::take(PyLong_FromLongLong(whole)); }
inline Object to_python(const std::string& text) {
  return Object::take(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}
inline Object to_python(const char* text) { return to_python(std::string(text)); }
template <typename Item>
Object to_python(const std::vector<Item>& items) {
  Object list = Object::take(PyList_New(0));
  for (const Item& item : items) PyList_Append(list.get(), to_python(item).get());
  return list;
}

template <typename... Arguments>
Object Object::operator()(const Arguments&... arguments) const {
  return take(PyObject_CallFunctionObjArgs(pointer_, to_python(arguments).get()..., nullptr));
}

/// Runs `call` with the GIL. An ordinary exception becomes an `Error` with its message.
template <typename Error = std::runtime_error, typename Call>
auto in_python(const Call& call) {
  const Gil gil;
  try {
    return call();
  } catch (const Raised& raised) {
    if (PyErr_GivenExceptionMatches(raised.exception.get(), PyExc_Exception) == 0) throw;
    throw Error(raised.exception.text());
  }
}

}  // namespace guardbit::python
