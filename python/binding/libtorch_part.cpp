#include "python/binding/libtorch_part.h"

#include "harness/probes/torch/caller_state.h"
#include "harness/probes/torch/observe.h"
#include "harness/probes/torch/tensor.h"
#include "python/binding/line_recorder.h"

// Its header needs the API of one version of Python. What it returns is a pybind11::object, which
// like ours is one counted pointer.
namespace torch::jit {
guardbit::python::Object toPyObject(c10::IValue value);
}

namespace guardbit::python {
namespace {

using namespace harness;

at::Tensor tensor_in(const Object& object) {
  auto* const impl =
      static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(object.attribute("_cdata").get()));
  return at::Tensor(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
}

Object argument_in_python(const c10::IValue& value, const Argument& argument) {
  if (argument.kind != Kind::kDType) return torch::jit::toPyObject(value);
  return module_named("torch").attribute(name_of(from_torch(value.toScalarType())).c_str());
}

Kernel adapted(const Object& adapt, const Op& op) {
  return in_python([&] {
    const Object parts = adapt(static_cast<int64_t>(op.kernel_arguments()), to_text(op.structure));
    const auto call = [&op, function = parts[1]](const std::vector<c10::IValue>& values,
                                                 const Json& options) {
      return in_python([&] {
        std::vector<Object> arguments;
        for (const c10::IValue& value : values)
          arguments.push_back(argument_in_python(value, op.arguments[arguments.size()]));
        const LineRecorder lines;
        std::vector<at::Tensor> results;
        for (const Object& result : function(arguments, to_text(options)).items())
          results.push_back(tensor_in(result));
        return results;
      });
    };
    const auto constants = [find = parts[2]] {
      return in_python([&] {
        std::vector<double> numbers;
        for (const Object& number : find().items()) numbers.push_back(number.number());
        return numbers;
      });
    };
    return Kernel{Json::parse(parts[0].text()), call, constants, [] { in_python(PyGC_Collect); }};
  });
}

class LinkedLibTorch final : public LibTorchPart {
 public:
  std::shared_ptr<void> default_state() const override { return std::make_shared<CallerState>(); }

  DeviceInfo device_info(const std::string& device) const override {
    return borrow_device(device)->info();
  }

  std::unique_ptr<Subject> subject(const std::string& device, const std::string& name,
                                   const Object& adapt, const Op& op) const override {
    return borrowed_subject(
        device, [&] { return adapt.is_none() ? find_kernel(name, op) : adapted(adapt, op); });
  }

  void register_kernel(const std::string& name, const Object& adapt) const override {
    harness::register_kernel(name, [adapt](const Op& op) { return adapted(adapt, op); });
  }
};

}  // namespace

const LibTorchPart* guardbit_libtorch_part() {
  static const LinkedLibTorch part;
  return &part;
}

}  // namespace guardbit::python
