// guardbit._native: the engine's entry points. Options and results cross as JSON text.
#include <csignal>
#include <sstream>

#include "harness/ops/block_format.h"
#include "harness/ops/traced/op.h"
#include "harness/probes/exit_guard.h"
#include "harness/probes/libtorch.h"
#include "harness/probes/listener.h"
#include "harness/results/baseline_edit.h"
#include "harness/results/coverage.h"
#include "harness/run/declared.h"
#include "harness/run/worker.h"
#include "python/binding/python_subject.h"
#include "python/binding/request.h"
#include "reference/execution/stop.h"
#include "reference/graph/rows.h"
#include "reports/overview.h"
#include "reports/page_sources.h"

namespace guardbit::python {
namespace {

using namespace harness;

PyObject* usage_error = nullptr;

// Python runs its handlers only between its own instructions, so the engine is told of Ctrl-C too.
class CtrlC {
 public:
  CtrlC() {
    const Object signal = module_named("signal");
    const Object threading = module_named("threading");
    is_watching_ =
        signal.attribute("getsignal")(int64_t{SIGINT}).get() ==
            signal.attribute("default_int_handler").get() &&
        threading.attribute("current_thread")().get() == threading.attribute("main_thread")().get();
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

// Without the GIL.
template <typename Call>
auto in_engine(const Call& call) {
  const CtrlC ctrl_c;
  const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> thread(PyEval_SaveThread(),
                                                                        PyEval_RestoreThread);
  return call();
}

std::optional<std::string> optional_text(const Object& text) {
  return text.is_none() ? std::nullopt : std::optional(text.text());
}

std::string bytes_in(const Object& bytes) {
  return {PyBytes_AsString(bytes.get()), static_cast<size_t>(PyBytes_Size(bytes.get()))};
}

std::unique_ptr<Subject> subject_for(const std::string& device, const std::string& name,
                                     const Object& adapt, const Op& op) {
  return libtorch_serves(device) ? libtorch_part()->subject(device, name, adapt, op)
                                 : python_subject(device, name, adapt);
}

DeviceInfo device_info(const std::string& device) {
  return libtorch_serves(device) ? libtorch_part()->device_info(device)
                                 : python_device_info(device);
}

std::vector<GivenTensor> outputs_in(const Object& tensors) {
  std::vector<GivenTensor> outputs;
  in_default_state([&] {
    outputs = given_tensors(tensors);
    return none();
  });
  return outputs;
}

std::string as_text(const Report& report) {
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

// Each of these takes the tuple of its arguments, which guardbit/_native.pyi lists.

Object verify(const Object& given) {
  const std::string name = given[0].text();
  const Object adapt = given[1];
  const CallRequest request = request_from(given[2].text(), given[3], given[4]);
  return to_python(in_engine([&] {
    return as_text(verify_in_process(name, request,
                                     *subject_for(request.device, name, adapt, request.find_op()),
                                     adapt.is_none() ? Origin::kNamed : Origin::kCallable));
  }));
}

Object judge(const Object& given) {
  const CallRequest request = request_from(given[1].text(), given[2], given[3]);
  std::vector<GivenTensor> outputs = outputs_in(given[0]);
  return to_python(in_engine([&] {
    return as_text(judge_given(std::move(outputs), request, device_info(request.device)));
  }));
}

// An op that judges many calls, and is traced only once.
Object formula(const Object& given) {
  auto request =
      std::make_unique<CallRequest>(request_from(given[0].text(), to_python(Names()), given[1]));
  request->example.inputs.reset();
  return Object::take(PyCapsule_New(request.release(), nullptr, [](PyObject* capsule) {
    delete static_cast<CallRequest*>(PyCapsule_GetPointer(capsule, nullptr));
  }));
}

CallRequest call_of_formula(const Object& given) {
  CallRequest request = *static_cast<CallRequest*>(PyCapsule_GetPointer(given[0].get(), nullptr));
  request.example = example_from(request, given[1]);
  request.settings = Json::parse(given[2].text());
  return request;
}

Object judge_by_formula(const Object& given) {
  const CallRequest request = call_of_formula(given);
  std::vector<GivenTensor> outputs = outputs_in(given[3]);
  static std::map<std::string, std::optional<std::string>> cores{{"cpu", std::nullopt}};
  const std::string device = outputs.empty() ? "cpu" : outputs[0].place.device;
  if (!cores.contains(device)) cores[device] = device_info(device).tensor_core;
  return to_python(in_engine([&, core = cores[device]] {
    return to_text(Json(judge_call(std::move(outputs), request, core)));
  }));
}

Object exact_by_formula(const Object& given) {
  const CallRequest request = call_of_formula(given);
  const Tensors results = in_engine([&] { return exact_results(request); });
  return in_default_state([&] {
    std::vector<Object> tensors(results.size());
    std::ranges::transform(results, tensors.begin(), torch_tensor);
    return to_python(tensors);
  });
}

Object repro(const Object& given) {
  const std::string bundle = given[0].path();
  const std::optional<std::string> name = optional_text(given[1]);
  const std::optional<std::string> device =
      given[3].is_none() ? std::nullopt : std::optional(device_from(given[3].text()));
  const auto make_subject = [adapt = given[2]](const std::string& where, const std::string& kernel,
                                               const Op& op) {
    return subject_for(canonical_device(where), kernel, adapt, op);
  };
  return to_python(
      in_engine([&] { return as_text(reproduce(bundle, name, device, make_subject)); }));
}

Object accept(const Object& given) {
  const Json run = Json::parse(given[0].text());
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
  return to_python(text.str());
}

// `prepare` gives the request of a `verify`, and its references.
Object declare(const Object& given) {
  declare_kernel(given[0].text(), [name = given[0].text(), prepare = given[1]] {
    const CallRequest request = in_python([&] {
      const Object prepared = prepare();
      return request_from(prepared[0].text(), to_python(Names()), prepared[1]);
    });
    return Declaration{example_cases(name, request), request.settings, request.supports,
                       request.not_judged};
  });
  return none();
}

Object register_named(const Object& given) {
  module_named("guardbit._subject").attribute("register_kernel")(given[0], given[1]);
  if (const LibTorchPart* part = libtorch_part()) part->register_kernel(given[0].text(), given[1]);
  return none();
}

Object serve_python(const Object& given) {
  const std::string device = given[0].text();
  if (!libtorch_serves(device)) {
    torch_kernels() = {
        [nothing = none()](const std::string& name) {
          return python_subject(name, std::nullopt, nothing);
        },
        [] {
          return in_python([] {
            return Json::parse(module_named("guardbit._subject").attribute("kernel_names")().text())
                .get<Names>();
          });
        }};
  }
  Names files;
  for (const Object& file : given[1].items()) files.push_back(file.path());
  const auto load = [function = given[2]](const std::string& file) {
    in_python([&] { function(Object::take(PyUnicode_DecodeFSDefault(file.c_str()))); });
  };
  return to_python(int64_t{in_engine([&] { return serve(device, files, load); })});
}

Object block_dtypes(const Object& given) {
  const reference::BlockFormat format = parse_block_format(given[0].text());
  const std::optional<DType> scales = scale_dtype(format, parse_dtype(given[1].text()));
  return to_python(Names{name_of(code_dtype(format)), scales ? name_of(*scales) : ""});
}

using Function = std::function<Object(const Object&)>;

Function returning_none(const std::function<void(const Object&)>& function) {
  return [function](const Object& given) {
    function(given);
    return none();
  };
}

std::map<const char*, Function> functions() {
  return {
      {"verify", verify},
      {"judge", judge},
      {"formula", formula},
      {"judge_by_formula", judge_by_formula},
      {"exact_by_formula", exact_by_formula},
      {"repro", repro},
      {"accept", accept},
      {"declare_kernel", declare},
      {"register_kernel", register_named},
      {"serve", serve_python},
      {"block_dtypes", block_dtypes},
      {"set_libtorch_fit", returning_none([](const Object& given) {
         libtorch_fit() = {optional_text(given[0]), given[1].get() == Py_True};
       })},
      {"record_warning",
       [](const Object& given) { return to_python(record_warning(bytes_in(given[0]))); }},
      {"record_sync", [](const Object&) { return to_python(record_warning(kSyncWarning)); }},
      {"record_printed",
       [](const Object& given) { return to_python(record_printed(bytes_in(given[0]))); }},
      {"watch_descriptor", returning_none([](const Object& given) {
         StandardErrorCapture::watch_too(given[0].integer());
       })},
      {"fail_if_guarded", returning_none([](const Object&) { ExitGuard::fail_if_guarded(); })},
      {"report_exit_to",
       returning_none([](const Object& given) { ExitGuard::report_to(given[0].integer()); })},
      {"device_type",
       [](const Object& given) {
         return to_python(device_info(device_from(given[0].text())).type);
       }},
      {"op_names", [](const Object&) { return to_python(op_names()); }},
      {"page_style", [](const Object&) { return to_python(std::string(reports::kPageStyle)); }},
      {"dtype_name",
       [](const Object& given) { return to_python(name_of(parse_dtype(given[0].text()))); }},
      {"pick",
       [](const Object& given) {
         return to_python(pick(given[0].text(), given[1].text(), Json::parse(given[2].text())));
       }},
      {"decode_alike",
       [](const Object& given) {
         return to_python(
             parse_block_format(given[0].text()).decodes_as(parse_block_format(given[1].text())));
       }},
      {"share_memory",
       [](const Object& given) {
         return to_python(share_memory(place_of(given[0]), place_of(given[1])));
       }},
      {"row_inputs",
       [](const Object& given) {
         return to_python(reference::row_inputs(Trace(Json::parse(given[0].text()), {}).graph));
       }},
      {"in_default_state",
       [](const Object& given) { return in_default_state([&] { return given[0](); }); }}};
}

PyObject* call_function(PyObject* self, PyObject* arguments) {
  try {
    return (*static_cast<Function*>(PyCapsule_GetPointer(self, nullptr)))(Object::borrow(arguments))
        .release();
  } catch (const Raised& raised) {
    raised.restore();
  } catch (const reference::Interrupted&) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
  } catch (const std::exception& error) {
    PyErr_SetObject(usage_error, to_python(message_of(error)).get());
  }
  return nullptr;
}

}  // namespace

// NOLINTNEXTLINE(*-reserved-identifier, *-identifier-naming): Python asks for this name.
PyMODINIT_FUNC PyInit__native() {
  static PyModuleDef definition{
      PyModuleDef_HEAD_INIT, "_native", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  static std::map<const char*, Function> all = functions();
  static std::map<const char*, PyMethodDef> methods;
  try {
    Object module = Object::take(PyModule_Create(&definition));
    usage_error = PyErr_NewException("guardbit._native.UsageError", PyExc_ValueError, nullptr);
    PyModule_AddObjectRef(module.get(), "UsageError", usage_error);
    for (auto& [name, function] : all) {
      PyMethodDef& method = methods[name] = {name, call_function, METH_VARARGS, nullptr};
      const Object self = Object::take(PyCapsule_New(&function, nullptr, nullptr));
      PyModule_AddObjectRef(module.get(), name,
                            Object::take(PyCFunction_New(&method, self.get())).get());
    }
    return module.release();
  } catch (const Raised& raised) {
    raised.restore();
    return nullptr;
  }
}

}  // namespace guardbit::python
