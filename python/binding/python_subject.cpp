#include "python/binding/python_subject.h"

#include <algorithm>

#include "harness/probes/calls.h"
#include "harness/probes/geometry.h"
#include "python/binding/line_recorder.h"
#include "python/binding/values.h"
#include "reference/execution/float_environment.h"

namespace guardbit::python {
namespace {

using namespace harness;

Object subject_module() { return module_named("guardbit._subject"); }

// All but the kernel itself runs in the default state.
template <typename Error = std::runtime_error>
Object aside(const std::function<Object()>& function) {
  return in_python<Error>([&] { return in_default_state(function); });
}

Names texts_in(const Object& texts) {
  Names all;
  for (const Object& text : texts.items()) all.push_back(text.text());
  return all;
}

bool takes_model(const Op& op) {
  return std::ranges::count(op.arguments, Kind::kObject, &Argument::kind) > 0;
}

std::string described(const Op& op) {
  Json arguments = Json::array();
  for (const Argument& argument : op.arguments) {
    arguments.push_back({{"name", argument.name},
                         {"is_tensor", argument.is_tensor()},
                         {"is_dtype", argument.kind == Kind::kDType},
                         {"is_number", argument.kind == Kind::kNumber},
                         {"is_none", argument.optional && argument.is_fixed}});
  }
  Json outputs = Json::array();
  for (const OutputSpec& output : op.outputs) {
    outputs.push_back({{"name", output.name},
                       {"is_scalar", output.is_scalar},
                       {"may_be_view", output.may_be_view},
                       {"may_be_first_argument", output.may_be_first_argument},
                       {"gradient", output.gradient},
                       {"written", output.written},
                       {"is_returned_too", output.is_returned_too}});
  }
  return to_text({{"name", op.name},
                  {"arguments", arguments},
                  {"outputs", outputs},
                  {"differentiated", op.differentiated},
                  {"kernel_arguments", op.kernel_arguments()},
                  {"structure", to_text(op.structure)}});
}

std::string geometries_of(const Op& op, const Inputs& inputs, const std::string& layout,
                          bool is_on_host) {
  Json all = Json::object();
  for (const auto& [name, tensor] : inputs.tensors) {
    const Geometry geometry(op, inputs, name, layout, is_on_host);
    all[name] = {{"strides", geometry.given.strides},
                 {"strides_in_image", geometry.in_image.strides},
                 {"offset", geometry.in_image.offset},
                 {"pieces", geometry.pieces},
                 {"piece_size", geometry.piece_size},
                 {"guard", guard_byte(tensor.dtype)},
                 {"turn", op.decoy_turn(name, tensor) / size_of(tensor.dtype)}};
  }
  return to_text(all);
}

class PlacedInPython final : public PlacedInputs {
 public:
  PlacedInPython(Object placed, Object kernel, std::fenv_t& floats, const Op& op)
      : placed_(std::move(placed)), kernel_(std::move(kernel)), floats_(floats), op_(op) {}

  DeviceResults probe(const CallSettings& how, CallRecord& record, MemoryFaults& faults) override {
    const Object kernel = !how.other_kernel ? kernel_ : aside<UsageError>([&] {
      return subject_module().attribute("find_kernel")(*how.other_kernel, none(), described(op_));
    });
    aside([&] { return placed_.attribute("load")(how.contents == Contents::kDecoy); });
    const Object results = in_python([&] {
      CallListener listener(record, how.takes_printed);
      const Object outcome = call(kernel, how.options);
      listener.finish();
      record.changed_switches = texts_in(outcome[1]);
      record.changed_random_state = outcome[2].get() == Py_True;
      return outcome[0];
    });
    Names devices;
    aside([&] {
      const Object found = placed_.attribute("inspect")(results);
      for (Py_ssize_t n = 0; Names* list : {&faults.changed_inputs, &faults.written_inputs,
                                            &faults.trampled_inputs, &faults.aliased_inputs}) {
        for (const std::string& name : texts_in(found[n++])) {
          if (std::ranges::count(*list, name) == 0) list->push_back(name);
        }
      }
      for (const Object& result : results.items())
        devices.push_back(result.attribute("device").text());
      return none();
    });
    return {[results] { return on_host(results); }, devices};
  }

  std::optional<Tensors> replay_graph(const Json& options) override {
    const Object results =
        in_python([&] { return placed_.attribute("replay_graph")(kernel_, to_text(options)); });
    return results.is_none() ? std::nullopt : std::optional(on_host(results));
  }

 private:
  // A kernel that turns flush-to-zero on does so for the kernels alone.
  Object call(const Object& kernel, const Json& options) {
    const reference::FloatEnvironment floats(&floats_);
    const std::shared_ptr<void> keep(nullptr, [this](void*) { std::fegetenv(&floats_); });
    const LineRecorder lines;
    return placed_.attribute("call")(kernel, to_text(options));
  }

  static Tensors on_host(const Object& results) {
    Tensors tensors;
    try {
      aside([&] {
        tensors = host_tensors(results);
        return none();
      });
    } catch (const UsageError& error) {  // The kernel's fault, not the request's.
      throw std::runtime_error(error.what());
    }
    return tensors;
  }

  Object placed_;
  Object kernel_;
  std::fenv_t& floats_;
  const Op& op_;
};

class PythonSubject final : public Subject, KernelOnDevice {
 public:
  PythonSubject(std::string device, std::optional<std::string> name, Object adapt)
      : device_(std::move(device)), name_(std::move(name)), adapt_(std::move(adapt)) {
    if (name_) std::fegetenv(&floats_.emplace());
    device_ = in_python<UsageError>(
        [&] { return subject_module().attribute("open_device")(device_, !name_).text(); });
  }

  DeviceInfo device() const override {
    if (!info_) info_ = python_device_info(device_);
    return *info_;
  }
  std::string device_name() const override { return device_; }

  Json select(const Case& c) override {
    if (!floats_) std::fegetenv(&floats_.emplace());
    if (!name_) std::fesetenv(FE_DFL_ENV);
    if (takes_model(op_of(c))) return c.options;
    if (!name_ || kernel_.get() == nullptr) {
      kernel_ = aside<UsageError>([&] {
        return subject_module().attribute("find_kernel")(name_.value_or(c.kernel), adapt_,
                                                         described(op_of(c)));
      });
    }
    return in_python([&] { return Json::parse(kernel_[0].text()); });
  }

  Observation observe(const Case& c, const Inputs& inputs) override {
    Observation seen;
    if (takes_model(op_of(c))) {
      seen.unsupported = "only the LibTorch part can pass a model to " + c.op;
      return seen;
    }
    seen.probes = {Probe::kOutputDevices, Probe::kMemory, Probe::kProcess, Probe::kWarnings};
    if (device_ == "cpu") seen.probes.insert(Probe::kStreams);
    in_python([&] {
      for (const Object& number : c.extras.constants ? kernel_[2]().items() : std::vector<Object>())
        seen.constants.push_back(number.number());
    });
    make_calls(c, inputs, *this, seen);
    seen.is_process_damaged = seen.crash && device_ != "cpu";
    return seen;
  }

 private:
  std::unique_ptr<PlacedInputs> place(const Case& c, const Inputs& inputs,
                                      const std::string& layout) override {
    const Op& op = op_of(c);
    const std::string geometries = geometries_of(op, inputs, layout, device_ == "cpu");
    const Json how{{"mode", c.mode},
                   {"dtype", c.dtype},
                   {"train", c.train},
                   {"tf32", c.contract.tf32},
                   {"watches_random", c.calls >= kManyCalls && c.contract.deterministic}};
    Object placed = aside<UsageError>([&] {
      return subject_module().attribute("Placed")(described(op), to_text(how), device_,
                                                  torch_tensors(inputs.tensors), geometries,
                                                  to_text(inputs.scalars));
    });
    return std::make_unique<PlacedInPython>(std::move(placed), kernel_, floats_.value(), op);
  }

  std::optional<int> exchange_threads(int threads) override {
    if (device_ != "cpu") return std::nullopt;
    return in_python([&] {
      const Object torch = module_named("torch");
      const int before = static_cast<int>(torch.attribute("get_num_threads")().integer());
      torch.attribute("set_num_threads")(int64_t{threads});
      return before;
    });
  }

  int64_t live_bytes() override { return 0; }

  std::string device_;
  std::optional<std::string> name_;
  Object adapt_;
  Object kernel_;  // What `adapt` gives.
  std::optional<std::fenv_t> floats_;
  mutable std::optional<DeviceInfo> info_;
};

}  // namespace

DeviceInfo python_device_info(const std::string& device) {
  Json fingerprint = in_python<UsageError>(
      [&] { return Json::parse(subject_module().attribute("fingerprint")(device).text()); });
  const std::string kind = device.substr(0, device.find(':'));
  if (const Json capability = fingerprint.value("capability", Json()); !capability.is_null()) {
    fingerprint.erase("capability");
    return cuda_device_info(fingerprint.at("gpu"), capability[0], capability[1], fingerprint);
  }
  if (!fingerprint.contains("gpu"))
    return {kind, as_folder_name(kind), fingerprint, /*has_bfloat16=*/true, std::nullopt};
  // Other makers' matrix units have not been measured, so they get the loosest that has.
  return {kind, as_folder_name(kind + " " + plain(fingerprint.at("gpu"))), fingerprint,
          /*has_bfloat16=*/true, std::string(reference::kVolta.name)};
}

std::unique_ptr<Subject> python_subject(const std::string& device,
                                        const std::optional<std::string>& name,
                                        const Object& adapt) {
  return std::make_unique<PythonSubject>(device, name, adapt);
}

}  // namespace guardbit::python
