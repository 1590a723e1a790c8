// The two ends exchange one JSON object a line. The child answers {"ready"} or {"error"} when it
// starts, and each {"case", "seed"} with some {"progress"} and then a {"result"}.
#include "harness/worker.h"

#include <fcntl.h>
#include <unistd.h>

#include <reproc++/reproc.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <format>
#include <iostream>
#include <thread>
#include <tuple>

#include "harness/inputs.h"
#include "harness/judge.h"

namespace guardbit::harness {
namespace {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

constexpr size_t kKeptOutput = 2000;
constexpr std::chrono::minutes kStartTime(5);

Deadline in_seconds(double seconds) {
  return Clock::now() +
         std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// A hung kernel never reads the end of its input, so the parent's death is watched for apart.
void exit_with_parent() {
  std::thread([parent = getppid()] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    std::_Exit(1);
  }).detach();
}

}  // namespace

class Worker::Process {
 public:
  explicit Process(const Names& command) {
    std::signal(SIGPIPE, SIG_IGN);  // A dead child shows as the end of its output.
    reproc::options options;
    options.redirect.err.type = reproc::redirect::pipe;
    // The first step lets a tool that wraps the child, such as a sanitizer, write its report.
    options.stop = {{reproc::stop::wait, reproc::milliseconds(10'000)},
                    {reproc::stop::kill, reproc::infinite},
                    {}};
    if (const std::error_code error = child_.start(command, options)) {
      throw UsageError(std::format("cannot start {}: {}", command[0], error.message()));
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
  std::string obituary(double timeout) {
    const reproc::milliseconds grace(timed_out_ ? 0 : 2000);
    const int status =
        child_.stop({{reproc::stop::wait, grace}, {reproc::stop::kill, reproc::infinite}, {}})
            .first;
    std::string text = timed_out_     ? std::format("timed out: no answer within {} s", timeout)
                       : status > 128 ? std::format("the process died of signal {} ({})",
                                                    status - 128, strsignal(status - 128))
                                      : std::format("the process exited with status {}", status);
    while (output_.ends_with('\n')) output_.pop_back();
    return output_.empty() ? text : text + "; its last output was:\n" + output_;
  }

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
};

Worker::Worker(const std::filesystem::path& program, const std::string& device,
               const Names& libraries)
    : command_{program, "worker", "--device", device} {
  if (std::ranges::any_of(libraries, is_python_file)) {
    const char* const python = std::getenv("GUARDBIT_PYTHON");
    command_ = {python != nullptr ? python : GUARDBIT_PYTHON, "-m", "guardbit._worker", "--device",
                device};
  }
  for (const std::string& library : libraries) command_.push_back("--load=" + library);
  start();
}

Worker::~Worker() = default;

void Worker::start() {
  process_ = std::make_unique<Process>(command_);
  const std::optional<Json> hello = process_->receive(Clock::now() + kStartTime);
  if (!hello) {
    throw UsageError("the worker did not start: " +
                     process_->obituary(std::chrono::seconds(kStartTime).count()));
  }
  if (hello->contains("error")) throw UsageError(hello->at("error"));
  device_ = hello->at("ready").at("device");
  loaded_kernels_ = hello->at("ready").at("kernels");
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
  if (!process_) start();
  process_->send({{"case", c}, {"seed", seed}});
  // The time limit is the kernel's alone: the reference may take as long as it needs.
  Deadline deadline;
  bool tainted = false;
  while (const std::optional<Json> message = process_->receive(deadline)) {
    if (message->contains("result")) {
      if (tainted) process_.reset();
      return message->at("result");
    }
    const Progress progress = message->at("progress");
    deadline = progress == Progress::kCalling ? in_seconds(c.timeout) : std::nullopt;
    tainted |= progress == Progress::kTainted;
  }
  const std::string obituary = process_->obituary(c.timeout);
  process_.reset();
  return conclude(c, {{"crash", obituary}});
}

bool is_python_file(const std::filesystem::path& file) {
  return lowercase(file.extension().string()) == ".py";
}

int serve(const std::string& device_name, const Names& libraries,
          const std::function<void(const std::string&)>& load_python) {
  exit_with_parent();
  // Whatever a kernel prints goes to standard error, and so stays out of the answers.
  std::FILE* const answers = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto answer = [answers](const char* key, const Json& value) {
    std::fputs((to_text({{key, value}}) + "\n").c_str(), answers);
    std::fflush(answers);
  };

  std::unique_ptr<Device> device;
  try {
    device = open_device(device_name);
    const Names before = libraries.empty() ? Names() : kernel_names();
    for (const std::string& library : libraries) {
      if (load_python && is_python_file(library)) {
        load_python(library);
      } else {
        load_library(library);
      }
    }
    Names added;
    if (!libraries.empty())
      std::ranges::set_difference(kernel_names(), before, std::back_inserter(added));
    answer("ready", {{"device", device->info()}, {"kernels", added}});
  } catch (const std::exception& error) {
    answer("error", message_of(error));
    return 2;
  }
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    answer("result", verify(request.at("case"), *device, request.at("seed"), nullptr,
                            [&](Progress progress) { answer("progress", progress); }));
  }
  // Unloading LibTorch takes longer than most cases, and after a crash it may hang.
  std::_Exit(0);
}

}  // namespace guardbit::harness
