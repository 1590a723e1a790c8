#include "python/binding/values.h"

#include <dlfcn.h>

#include <cstring>

#include "harness/base/paths.h"
#include "harness/probes/libtorch.h"
#include "reference/execution/float_environment.h"

namespace guardbit::python {
namespace {

using namespace harness;

Object tensors_module() { return module_named("guardbit._tensors"); }

Shape shape_in(const Object& sizes) {
  Shape shape;
  for (const Object& size : sizes.items()) shape.push_back(size.integer());
  return shape;
}

HostTensor host_tensor(const Object& tensor) {
  const Object parts = tensors_module().attribute("dense")(tensor);
  HostTensor host{parse_dtype(parts[0].text()), shape_in(parts[1]), {}};
  const auto* const bytes =
      static_cast<const std::byte*>(PyLong_AsVoidPtr(parts[2].attribute("data_ptr")().get()));
  host.bytes.assign(bytes, bytes + host.size() * size_of(host.dtype));
  return host;
}

// A Python function that stands for a C++ one, for as long as that lives.
Object as_python_function(const std::function<Object()>& function, std::exception_ptr& thrown) {
  using Target = std::pair<const std::function<Object()>*, std::exception_ptr*>;
  static PyMethodDef definition{"engine",
                                [](PyObject* self, PyObject*) -> PyObject* {
                                  const auto [call, error] =
                                      *static_cast<Target*>(PyCapsule_GetPointer(self, nullptr));
                                  try {
                                    return (*call)().release();
                                  } catch (...) {
                                    *error = std::current_exception();
                                    return none().release();
                                  }
                                },
                                METH_NOARGS, nullptr};
  const Object target =
      Object::take(PyCapsule_New(new Target(&function, &thrown), nullptr, [](PyObject* capsule) {
        delete static_cast<Target*>(PyCapsule_GetPointer(capsule, nullptr));
      }));
  return Object::take(PyCFunction_New(&definition, target.get()));
}

}  // namespace

const LibTorchPart* libtorch_part() {
  if (libtorch_fit().problem) return nullptr;
  static const LibTorchPart* const part = reinterpret_cast<decltype(&guardbit_libtorch_part)>(
      dlsym(load_library(own_library("python")), "guardbit_libtorch_part"))();
  return part;
}

Object in_default_state(const std::function<Object()>& function) {
  if (const LibTorchPart* part = libtorch_part()) {
    const std::shared_ptr<void> state = part->default_state();
    return function();
  }
  const reference::FloatEnvironment standard;
  std::exception_ptr thrown;
  Object result = module_named("guardbit._default_state")
                      .attribute("call")(as_python_function(function, thrown));
  if (thrown) std::rethrow_exception(thrown);
  return result;
}

TensorPlace place_of(const Object& tensor) {
  const Object parts = tensors_module().attribute("place")(tensor);
  return {parts[0].text(),
          parts[1].integer(),
          parts[2].integer(),
          shape_in(parts[3]),
          {shape_in(parts[4]), parts[5].integer()}};
}

GivenTensor given_tensor(const Object& tensor) {
  return {host_tensor(tensor), place_of(tensor),
          tensor.attribute("is_contiguous")().get() == Py_True};
}

std::vector<GivenTensor> given_tensors(const Object& tensors) {
  std::vector<GivenTensor> all;
  for (const Object& tensor : tensors.items()) all.push_back(given_tensor(tensor));
  return all;
}

GivenValues given_values(const Object& values) {
  const Object tensor_type = module_named("torch").attribute("Tensor");
  GivenValues all;
  for (const Object& value : values.items()) {
    PyObject* const x = value.get();
    if (value.is_none()) {
      all.emplace_back();
    } else if (PyObject_IsInstance(x, tensor_type.get()) == 1) {
      all.emplace_back(given_tensor(value));
    } else {
      all.emplace_back(PyBool_Check(x)      ? Json(x == Py_True)
                       : PyIndex_Check(x)   ? Json(value.integer())
                       : PyNumber_Check(x)  ? Json(value.number())
                       : PyUnicode_Check(x) ? Json(value.text())
                                            : Json(shape_in(value)));
    }
  }
  return all;
}

Tensors host_tensors(const Object& tensors) {
  Tensors all;
  for (const Object& tensor : tensors.items()) all.push_back(host_tensor(tensor));
  return all;
}

Object torch_tensor(const HostTensor& tensor) {
  Object copy = tensors_module().attribute("empty")(name_of(tensor.dtype), tensor.shape);
  if (!tensor.bytes.empty())
    std::memcpy(PyLong_AsVoidPtr(copy.attribute("data_ptr")().get()), tensor.bytes.data(),
                tensor.bytes.size());
  return copy;
}

Object torch_tensors(const std::map<std::string, HostTensor>& tensors) {
  Object named = Object::take(PyDict_New());
  for (const auto& [name, tensor] : tensors)
    PyDict_SetItem(named.get(), to_python(name).get(), torch_tensor(tensor).get());
  return named;
}

}  // namespace guardbit::python
