// The two ends exchange one JSON object a line. The child answers {"ready"} or {"error"} when it
// starts, and each {"case", "seed"} with some {"progress"} and then a {"result"}; a
// {"known_abort"} may come before. It answers a
// {"question"} with an {"answer"} or an {"error"}. At any time it may name {"code"} that it has
// loaded.
#include "harness/run/worker.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <reproc++/reproc.hpp>

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iostream>
#include <thread>
#include <tuple>

#include "harness/base/paths.h"
#include "harness/base/provenance.h"
#include "harness/cases/inputs.h"
#include "harness/probes/libtorch.h"
#include "harness/run/declared.h"
#include "harness/verdict/judge.h"
#include "harness/verdict/known_failures.h"

namespace guardbit::harness {
namespace {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

constexpr size_t kKeptOutput = 2000;
constexpr size_t kKeptMessage = 20'000;
constexpr std::chrono::minutes kStartTime(5);
// reproc sees the end of a child only once all that it forked has ended too, which may be never.
constexpr reproc::milliseconds kAfterKill(10'000);
constexpr int kPastMaxMemory = 97;  // An exit status.

Deadline in_seconds(double seconds) {
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

double peak_gibibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss / 0x1p30;
#else
  return usage.ru_maxrss / 0x1p20;
#endif
}

void end_if_past_max_memory() {
  static const char* const text = std::getenv(kMaxMemoryVariable);
  static const double limit = text == nullptr ? 0 : std::strtod(text, nullptr);
  if (limit > 0 && peak_gibibytes() > limit) std::_Exit(kPastMaxMemory);
}

// A hung kernel never reads the end of its input, so the parent's death is watched for apart.
void start_watchdog() {
  // Should memory run out, Linux is to end this process rather than the run or a bystander.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  std::thread([parent = getppid()] {
    while (getppid() == parent) {
      end_if_past_max_memory();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    std::_Exit(1);
  }).detach();
}

// An exception's message is as long as the kernel likes.
Result abridged(Result result) {
  for (Finding& finding : result.findings) {
    if (finding.message.size() > kKeptMessage)
      finding.message.replace(kKeptMessage, std::string::npos, "...");
  }
  return result;
}

}  // namespace

class Worker::Process {
 public:
  explicit Process(const Names& command) {
    std::signal(SIGPIPE, SIG_IGN);  // A dead child shows as the end of its output.
    reproc::options options;
    options.redirect.err.type = reproc::redirect::pipe;
    // The first step lets a tool that wraps the child, such as a sanitizer, write its report.
    options.stop = {
        {reproc::stop::wait, reproc::milliseconds(10'000)}, {reproc::stop::kill, kAfterKill}, {}};
    if (const std::error_code error = child_.start(command, options)) {
      throw UsageError(fmt::format("cannot start {}: {}", command[0], error.message()));
    }
  }
  // The end of its input tells the child to leave; should that fail, it is killed.
  ~Process() { std::ignore = child_.close(reproc::stream::in); }

  void send(const Json& message) {
    output_.clear();
    const std::string line = to_text(message) + "\n";
    for (size_t sent = 0; sent < line.size();) {
      const auto [count, error] =
          child_.write(reinterpret_cast<const uint8_t*>(&line[sent]), line.size() - sent);
      if (error) return;
      sent += count;
    }
  }

  // The next message; nothing if the child has ended or the deadline has passed.
  std::optional<Json> receive(Deadline deadline) {
    while (pending_.find('\n') == std::string::npos) {
      const reproc::milliseconds wait =
          deadline ? std::chrono::duration_cast<reproc::milliseconds>(*deadline - Clock::now())
                   : reproc::infinite;
      timed_out_ = deadline && wait.count() <= 0;
      if (timed_out_) return std::nullopt;
      const auto [events, error] = child_.poll(reproc::event::out | reproc::event::err, wait);
      if (error) return std::nullopt;
      if (events & reproc::event::err) read(reproc::stream::err, output_);
      if (output_.size() > kKeptOutput) output_.erase(0, output_.size() - kKeptOutput);
      if ((events & reproc::event::out) && !read(reproc::stream::out, pending_))
        return std::nullopt;
    }
    const size_t end = pending_.find('\n');
    const Json message = Json::parse(pending_.substr(0, end), nullptr, /*allow_exceptions=*/false);
    pending_.erase(0, end + 1);
    return message.is_object() ? std::optional(message) : std::nullopt;
  }

  // Ends a child that has stopped answering, and says what became of it.
  Finding how_it_ended(double timeout) {
    const reproc::milliseconds grace(timed_out_ ? 0 : 2000);
    const int status =
        child_.stop({{reproc::stop::wait, grace}, {reproc::stop::kill, kAfterKill}, {}}).first;
    const int signal = status - 128;
    lacked_memory_ = !timed_out_ && (status == kPastMaxMemory || signal == SIGKILL);
    std::string text = timed_out_ ? fmt::format("timed out: no answer within {} s", timeout)
                       : status == kPastMaxMemory ? "the process took more than --max-memory allows"
                       : status > 128 ? fmt::format("the process died of signal {} ({})", signal,
                                                    strsignal(signal))
                                      : fmt::format("the process exited with status {}", status);
    while (output_.ends_with('\n')) output_.pop_back();
    const bool was_killed =
        std::ranges::count(std::array{SIGHUP, SIGINT, SIGKILL, SIGTERM}, signal) > 0;
    return {"crash", output_.empty() ? text : text + "; its last output was:\n" + output_,
            timed_out_   ? Finding::kTimedOut
            : was_killed ? Finding::kKilled
                         : Finding::kGeneral,
            (signal > 0 ? strsignal(signal) : "") + output_};
  }

  // Whether it ended as one does that runs out of memory.
  bool lacked_memory() const { return lacked_memory_; }

 private:
  bool read(reproc::stream stream, std::string& into) {
    std::array<uint8_t, 1 << 16> buffer;
    const auto [count, error] = child_.read(stream, buffer.data(), buffer.size());
    if (!error) into.append(buffer.begin(), buffer.begin() + count);
    return !error;
  }

  reproc::process child_;
  std::string pending_;
  std::string output_;  // The end of what the kernel printed.
  bool timed_out_ = false;
  bool lacked_memory_ = false;
};

std::string python_program() {
  const char* const python = std::getenv("GUARDBIT_PYTHON");
  return python != nullptr ? python : GUARDBIT_PYTHON;
}

Worker::Worker(const std::filesystem::path& program, const std::string& device,
               const Names& libraries)
    : command_{program, "worker", "--device", device} {
  if (std::ranges::any_of(libraries, is_python_file) ||
      !(is_ggml_device(device) || libtorch_serves(device))) {
    command_ = {python_program(), "-m", "guardbit._worker", "--device", device};
  }
  for (const std::string& library : libraries) command_.push_back("--load=" + library);
  start();
}

Worker::~Worker() = default;

void Worker::start() {
  process_ = std::make_unique<Process>(command_);
  const std::optional<Json> hello = receive(Clock::now() + kStartTime);
  if (!hello) {
    throw UsageError("the worker did not start: " +
                     process_->how_it_ended(std::chrono::seconds(kStartTime).count()).message);
  }
  if (hello->contains("error")) throw UsageError(hello->at("error"));
  device_ = hello->at("ready").at("device");
  kernels_by_library_ = hello->at("ready").at("kernels");
  declared_ = hello->at("ready").at("declared");
}

Json Worker::ask(const Json& question) {
  if (!process_) start();
  process_->send({{"question", question}});
  const std::optional<Json> message = receive(std::nullopt);
  if (!message) {
    const std::string end = process_->how_it_ended(0).message;
    process_.reset();
    throw UsageError("while the reference ran, " + end);
  }
  if (message->contains("error")) throw UsageError(message->at("error"));
  return message->at("answer");
}

Names Worker::loaded_kernels() const {
  Names all;
  for (const auto& [library, kernels] : kernels_by_library_)
    all.insert(all.end(), kernels.begin(), kernels.end());
  return all;
}

std::optional<Json> Worker::receive(Deadline deadline) {
  std::optional<Json> message;
  while ((message = process_->receive(deadline)) && message->contains("code")) {
    for (const std::string file : message->at("code")) {
      if (!code_.contains(file)) code_[file] = stamp_of(file);
    }
  }
  return message;
}

Result Worker::run(const Case& c, uint64_t seed) {
  if (c.given) {
    const ScratchFolder scratch;
    Case from_file = c;
    from_file.given = nullptr;
    from_file.inputs = {{"*", {scratch / "inputs.safetensors", ""}}};
    write_dump(dump_of(op_of(c), *c.given, {}), from_file.inputs["*"].file);
    return run(from_file, seed);
  }
  if (c.extras.fresh_process) process_.reset();
  if (!process_) start();
  process_->send({{"case", c}, {"seed", seed}});
  // The time limit is the kernel's alone: the reference may take as long as it needs.
  Deadline deadline;
  bool called = false;
  bool tainted = false;
  std::optional<KnownAbort> known_abort;
  while (const std::optional<Json> message = receive(deadline)) {
    if (message->contains("result")) {
      if (tainted) process_.reset();
      return abridged(from_message(message->at("result")));
    }
    if (message->contains("known_abort")) {
      known_abort = message->at("known_abort");
      continue;
    }
    const Progress progress = message->at("progress");
    deadline = progress == Progress::kCalling ? in_seconds(c.timeout) : std::nullopt;
    called = true;
    tainted |= progress == Progress::kTainted;
  }
  const Finding end = process_->how_it_ended(c.timeout);
  // The time limit runs only while the kernel does.
  const bool in_the_harness = !deadline && process_->lacked_memory();
  process_.reset();
  if (in_the_harness)
    return inconclusive(c, "while guardbit made the inputs or the reference, " + end.message);
  if (called) return excuse_known_abort(known_abort, conclude(c, {end}));
  Result result = conclude(c, {});
  result.status = Status::kError;
  result.findings = {{"usage", "before the kernel was called, " + end.message}};
  return result;
}

bool is_python_file(const std::filesystem::path& file) {
  return lowercase(file.extension().string()) == ".py";
}

int serve(const std::string& device_name, const Names& libraries,
          const std::function<void(const std::string&)>& load_python) {
  start_watchdog();
  // Whatever a kernel prints goes to standard error, and so stays out of the answers.
  std::FILE* const answers = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto answer = [answers](const char* key, const Json& value) {
    std::fputs((to_text({{key, value}}) + "\n").c_str(), answers);
    std::fflush(answers);
  };

  Names code;
  const auto name_code = [&] {
    if (Names now = loaded_libraries(); now != code) answer("code", code = std::move(now));
  };

  std::unique_ptr<Subject> subject;
  try {
    subject = open_subject(device_name);
    std::map<std::string, Names> added;
    for (const std::string& library : libraries) {
      const Names before = torch_kernels().names();
      if (load_python && is_python_file(library)) {
        load_python(library);
      } else {
        load_library(library);
      }
      std::ranges::set_difference(torch_kernels().names(), before,
                                  std::back_inserter(added[library]));
    }
    name_code();
    answer("ready",
           {{"device", subject->device()}, {"kernels", added}, {"declared", declared_kernels()}});
  } catch (const std::exception& error) {
    answer("error", message_of(error));
    return 2;
  }
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    if (request.contains("question")) {
      try {
        answer("answer", answer_about_declared(request["question"]));
      } catch (const std::exception& error) {
        answer("error", message_of(error));
      }
      continue;
    }
    const Result result = verify(
        with_declared_op(request.at("case")), *subject, request.at("seed"),
        [&](Progress progress) {
          end_if_past_max_memory();
          answer("progress", progress);
        },
        [&](const KnownAbort& abort) { answer("known_abort", abort); });
    name_code();
    answer("result", to_message(result));
  }
  // Unloading LibTorch takes longer than most cases, and after a crash it may hang.
  std::_Exit(0);
}

}  // namespace guardbit::harness
