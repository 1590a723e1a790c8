// guardbit._native: the engine's entry points. Options and results cross as JSON text.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <csignal>
#include <sstream>

#include "harness/api.h"
#include "harness/ops/block_format.h"
#include "harness/ops/traced/op.h"
#include "harness/probes/exit_guard.h"
#include "harness/probes/standard_error.h"
#include "harness/probes/torch/call_probe.h"
#include "harness/probes/torch/caller_state.h"
#include "harness/probes/torch/tensor.h"
#include "harness/results/baseline_edit.h"
#include "harness/results/coverage.h"
#include "harness/run/declared.h"
#include "harness/run/worker.h"
#include "python/line_recorder.h"
#include "reference/execution/stop.h"
#include "reference/graph/rows.h"
#include "reports/overview.h"
#include "reports/page_sources.h"

namespace py = pybind11;

// Its header takes half a minute to parse.
namespace torch::jit {
py::object toPyObject(c10::IValue value);
}

namespace guardbit::harness {
namespace {

// No std::exception, so that Ctrl-C passes the handlers that take those for a kernel's crash.
struct Interrupt {
  py::error_already_set error;
};

// A Python object that may be copied and dropped without the GIL.
using Held = std::shared_ptr<py::object>;

Held hold(py::object object) {
  return {new py::object(std::move(object)), [](const py::object* held) {
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

template <typename Call>
auto in_python(const Call& call) {
  const py::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw Interrupt{error};
    throw std::runtime_error(
        py::str(error.value()).attr("encode")("utf-8", "replace").cast<std::string>());
  }
}

// Python runs its handlers only between its own instructions, so the engine is told of Ctrl-C too.
class CtrlC {
 public:
  CtrlC() {
    const py::module_ signal = py::module_::import("signal");
    const py::module_ threading = py::module_::import("threading");
    is_watching_ = signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler")) &&
                   threading.attr("current_thread")().is(threading.attr("main_thread")());
    if (is_watching_) pythons_ = PyOS_setsig(SIGINT, handle);
  }
  ~CtrlC() {
    if (!is_watching_) return;
    PyOS_setsig(SIGINT, pythons_);
    reference::set_interrupted(false);
  }
  CtrlC(const CtrlC&) = delete;
  CtrlC& operator=(const CtrlC&) = delete;

 private:
  static void handle(int signal) {
    reference::set_interrupted(true);
    PyErr_SetInterruptEx(signal);
  }

  bool is_watching_;
  PyOS_sighandler_t pythons_ = nullptr;
};

template <typename Call>
auto in_engine(const Call& call) {
  const CtrlC ctrl_c;
  try {
    const py::gil_scoped_release no_gil;
    return call();
  } catch (Interrupt& interrupt) {
    interrupt.error.restore();
    throw py::error_already_set();
  } catch (const reference::Interrupted&) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw py::error_already_set();
  } catch (const std::exception& error) {
    throw UsageError(message_of(error));
  }
}

// `adapt` takes the number of the op's arguments and their structure. It gives the kernel's
// defaults, its call, and a function that finds its constants.
std::function<Kernel(const Op&)> kernel_maker(py::object adapt) {
  if (adapt.is_none()) return nullptr;
  return [adapt = hold(std::move(adapt))](const Op& op) {
    const auto [defaults, function, find_constants] = in_python([&] {
      const py::tuple adapted = (*adapt)(op.kernel_arguments(), to_text(op.structure));
      return std::tuple(Json::parse(adapted[0].cast<std::string>()), hold(adapted[1]),
                        hold(adapted[2]));
    });
    const auto call = [&op, function](const std::vector<c10::IValue>& values, const Json& options) {
      return in_python([&] {
        py::list arguments;
        for (size_t i = 0; i < values.size(); ++i) {
          const bool is_dtype = op.arguments[i].kind == Kind::kDType;
          arguments.append(is_dtype ? py::cast(values[i].toScalarType())
                                    : torch::jit::toPyObject(values[i]));
        }
        const LineRecorder lines;
        return (*function)(arguments, to_text(options)).cast<std::vector<at::Tensor>>();
      });
    };
    const auto constants = [find_constants] {
      return in_python([&] { return (*find_constants)().cast<std::vector<double>>(); });
    };
    return Kernel{defaults, call, constants, [] { in_python(PyGC_Collect); }};
  };
}

using Value = std::optional<std::variant<at::Tensor, bool, int64_t, double, std::string, Shape>>;

using Named = std::map<std::string, at::Tensor>;

std::vector<c10::IValue> boxed(const std::vector<Value>& values) {
  std::vector<c10::IValue> all;
  all.reserve(values.size());
  const auto box = [](const auto& x) { return c10::IValue(x); };
  for (const Value& value : values) all.push_back(value ? std::visit(box, *value) : c10::IValue());
  return all;
}

// Calls a method of the Python class Reference.
template <typename Answer, typename... Arguments>
Answer call_method(const Held& reference, const char* method, const Arguments&... arguments) {
  try {
    // A worker has the state that the user's file left.
    const CallerState caller;
    return in_python([&] { return reference->attr(method)(arguments...).template cast<Answer>(); });
  } catch (const std::runtime_error& error) {
    throw UsageError(error.what());
  }
}

// With the tensors by name, and the other arguments as JSON.
template <typename Answer>
Answer ask(const Held& reference, const char* method, const Inputs& inputs) {
  Named tensors;
  for (const auto& [name, tensor] : inputs.tensors) tensors[name] = as_torch(tensor).clone();
  return call_method<Answer>(reference, method, tensors, to_text(inputs.scalars));
}

TracedExample example_of(const Held& reference) {
  const auto [text, values] =
      call_method<std::pair<std::string, std::vector<Value>>>(reference, "example");
  const Json signature = parse_json(text, "the signature");
  UserCode code;
  code.trace = [reference](const Inputs& inputs) {
    const auto [graph, tensors] = ask<std::pair<std::string, Named>>(reference, "trace", inputs);
    std::map<std::string, HostTensor> constants;
    for (const auto& [name, tensor] : tensors) constants[name] = to_host(tensor);
    return Trace(Json::parse(graph), std::move(constants));
  };
  code.run = [reference](const Inputs& inputs) {
    Tensors outputs;
    for (const at::Tensor& output : ask<std::vector<at::Tensor>>(reference, "run", inputs))
      outputs.push_back(to_host(output));
    return outputs;
  };
  code.make_example = [reference](const Op& op, const Sizes& sizes,
                                  const std::optional<Draw>& draw) {
    return inputs_from(
        op, boxed(call_method<std::vector<Value>>(reference, "make", sizes, to_text(draw))));
  };
  code.describe_domain = [reference](bool infers) {
    return Json::parse(call_method<std::string>(reference, "describe_domain", infers));
  };
  return {traced_op(signature, std::move(code)), boxed(values)};
}

std::vector<Held> hold_all(const std::vector<py::object>& objects) {
  std::vector<Held> all(objects.size());
  std::ranges::transform(objects, all.begin(), hold);
  return all;
}

VerifyOptions options_from(const std::string& text, const std::vector<Value>& inputs,
                           const std::vector<Held>& references) {
  const Json given = parse_json(text, "the arguments");
  using Path = std::optional<std::string>;
  VerifyOptions options{.op = given.value("op", ""),
                        .dtypes = given.value("dtypes", Names()),
                        .device = given.value("device", Path()),
                        .seed = given.value("seed", kDefaultSeed),
                        .tier = given.value("tier", "quick"),
                        .settings = given.at("settings"),
                        .supports = given.value("supports", Json::object()),
                        .baselines = given.value("baselines", Path()),
                        .out = given.value("out", Path()),
                        .shrink_seconds = given.value("shrink_seconds", kDefaultShrinkSeconds),
                        .allow_new = given.value("allow_new", false),
                        .owns_baselines = given.value("owns_baselines", false),
                        .not_judged = given.value("not_judged", Names()),
                        .search_seconds = given.value("search_seconds", std::optional<double>()),
                        .search_cases = given.value("search_cases", std::optional<int64_t>())};
  options.inputs = boxed(inputs);
  for (const Held& reference : references) {
    TracedExample example = example_of(reference);
    if (options.traced) {
      options.in_other_dtypes.push_back(std::move(example));
    } else {
      options.traced = example.op;
      options.inputs = std::move(example.inputs);
    }
  }
  return options;
}

std::string to_python(const Report& report) {
  const Run& run = report.run;
  return to_text({{"verdict", reports::verdict_of(run).name},
                  {"problems", reports::problems_of(run)},
                  {"unreached", unreached_baselines(run)},
                  {"looser_contract", report.looser_contract},
                  {"text", report.text},
                  {"seed", run.seed},
                  {"devices", run.devices},
                  {"baselines", run.baselines},
                  {"searches", run.searches},
                  {"results", run.results}});
}

std::string verify_named(const std::string& name, py::object adapt, const std::string& text,
                         const std::vector<Value>& inputs,
                         const std::vector<py::object>& references) {
  const auto make = kernel_maker(std::move(adapt));
  const std::vector<Held> held = hold_all(references);
  return in_engine([&] {
    const VerifyOptions options = options_from(text, inputs, held);
    const Kernel kernel = make ? make(options.find_op()) : Kernel();
    return to_python(verify_kernel(name, options, make ? &kernel : nullptr));
  });
}

std::string judge(const std::vector<at::Tensor>& outputs, const std::string& text,
                  const std::vector<Value>& inputs, const std::vector<py::object>& references) {
  const std::vector<Held> held = hold_all(references);
  return in_engine(
      [&] { return to_python(judge_tensors(outputs, options_from(text, inputs, held))); });
}

// An op that judges many calls, and is traced only once.
class Formula {
 public:
  Formula(const std::string& text, const std::vector<py::object>& references) {
    const std::vector<Held> held = hold_all(references);
    options_ = in_engine([&] { return options_from(text, {}, held); });
    options_.inputs.clear();
  }

  std::string judge(const std::vector<at::Tensor>& outputs, const std::vector<Value>& inputs,
                    const std::string& settings) const {
    return in_engine([&] { return to_text(Json(judge_call(outputs, with(inputs, settings)))); });
  }

  std::vector<at::Tensor> exact(const std::vector<Value>& inputs,
                                const std::string& settings) const {
    return in_engine([&] { return exact_results(with(inputs, settings)); });
  }

 private:
  VerifyOptions with(const std::vector<Value>& inputs, const std::string& settings) const {
    VerifyOptions options = options_;
    options.inputs = boxed(inputs);
    options.settings = Json::parse(settings);
    return options;
  }

  VerifyOptions options_;
};

std::string repro(const std::string& bundle, const std::optional<std::string>& name,
                  py::object adapt, const std::optional<std::string>& device) {
  const auto make = kernel_maker(std::move(adapt));
  return in_engine([&] { return to_python(reproduce(bundle, name, device, make)); });
}

std::string accept(const std::string& report) {
  const Json run = Json::parse(report);
  if (run.at("seed") != kDefaultSeed || plain(run.at("baselines")).empty())
    throw UsageError("only a report of seed 0 that was compared with baselines can be accepted");
  std::ostringstream text;
  BaselineEdit edit(run.at("baselines").get<std::string>(), text);
  for (const Result& result : run.at("results").get<std::vector<Result>>()) {
    if (is_unacceptable(result.status))
      throw UsageError(result.id + " did not pass, and such a result is never a baseline");
    if (result.status != Status::kSkipped) edit.accept(result, run.at("devices").at(result.device));
  }
  for (const auto& [type, ids] : run.at("unreached").items()) {
    for (const std::string id : ids) edit.drop(type, id);
  }
  edit.finish(/*dry_run=*/false);
  return text.str();
}

// `prepare` gives the request of a `verify`, and its references.
void declare(const std::string& name, py::object prepare) {
  declare_kernel(name, [name, prepare = hold(std::move(prepare))] {
    const auto [text, references] = in_python([&] {
      const auto prepared = (*prepare)().cast<std::pair<std::string, std::vector<py::object>>>();
      return std::pair(prepared.first, hold_all(prepared.second));
    });
    const VerifyOptions options = options_from(text, {}, references);
    return Declaration{example_cases(name, options), options.settings, options.supports,
                       options.not_judged};
  });
}

int serve_python(const std::string& device, const Names& files, const py::object& load) {
  return in_engine([&] {
    return serve(device, files, [&](const std::string& file) { in_python([&] { load(file); }); });
  });
}

}  // namespace

PYBIND11_MODULE(_native, m) {
  py::register_local_exception<UsageError>(m, "UsageError", PyExc_ValueError);
  m.def("verify", verify_named);
  m.def("judge", judge);
  py::class_<Formula>(m, "Formula")
      .def(py::init<const std::string&, const std::vector<py::object>&>())
      .def("judge", &Formula::judge)
      .def("exact", &Formula::exact);
  m.def("repro", repro);
  m.def("accept", accept);
  m.def("declare_kernel", declare);
  m.def("serve", serve_python);
  m.def("record_warning", record_warning);
  m.def("record_printed", record_printed);
  m.def("watch_descriptor", &StandardErrorCapture::watch_too);
  m.def("fail_if_guarded", &ExitGuard::fail_if_guarded);
  m.def("report_exit_to", &ExitGuard::report_to);
  m.def("device_type", [](const std::string& name) { return borrow_device(name)->info().type; });
  m.def("tensor_core",
        [](const std::string& name) { return borrow_device(name)->info().tensor_core; });
  m.def("op_names", op_names);
  m.def("page_style", [] { return reports::kPageStyle; });
  m.def("dtype_name", [](const std::string& name) { return name_of(parse_dtype(name)); });
  m.def("block_dtypes", [](const std::string& text, const std::string& working) {
    const reference::BlockFormat format = parse_block_format(text);
    const std::optional<DType> scales = scale_dtype(format, parse_dtype(working));
    return std::pair(name_of(code_dtype(format)), scales ? name_of(*scales) : "");
  });
  m.def("decode_alike", [](const std::string& format, const std::string& other) {
    return parse_block_format(format).decodes_as(parse_block_format(other));
  });
  m.def("share_memory", share_memory);
  m.def("row_inputs", [](const std::string& graph) {
    return reference::row_inputs(Trace(Json::parse(graph), {}).graph);
  });
  m.def("in_default_state", [](const py::object& function) {
    const CallerState caller;
    return function();
  });
  m.def("register_kernel", [](const std::string& name, py::object adapt) {
    register_kernel(name, kernel_maker(std::move(adapt)));
  });
}

}  // namespace guardbit::harness
