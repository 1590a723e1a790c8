// Feeds arbitrary bytes to one of the readers of files. Any exception with a message is a right
// answer; a signal, a sanitizer's report, a hang or a huge allocation is not.
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>

#include "harness/cases/inputs.h"
#include "harness/run/repro/export.h"
#include "harness/tensors/gguf.h"
#include "harness/verdict/judge.h"

namespace guardbit::harness {
namespace {

std::filesystem::path saved(std::string_view bytes, const std::string& name) {
  static const ScratchFolder scratch;
  std::ofstream(scratch / name, std::ios::binary) << bytes;
  return scratch / name;
}

// All that `guardbit check` does with a dump, for any op that takes it.
void check_dump(std::string_view bytes) {
  const Dump dump = read_dump(saved(bytes, "dump.safetensors"));
  for (const std::string& name : op_names()) {
    const Op& op = find_op(name);
    try {
      Case c;
      c.op = name;
      c.given = std::make_shared<Inputs>(complete(op, inputs_in(op, dump), Json::object()));
      judge_outputs(c, outputs_in(op, dump, "dump"), std::nullopt);
    } catch (const std::exception&) {
      continue;
    }
  }
}

void open_bundle(const std::filesystem::path& file) { script_of(read_bundle(file)); }

// Within a whole file, few changes to the description would keep the header's length right.
void open_description(std::string_view text) {
  static Dump dump = read_dump(GUARDBIT_SOURCE_DIR "/tests/formats/bundle-1.safetensors");
  dump.metadata["guardbit"] = text;
  const std::filesystem::path file = saved("", "described.safetensors");
  write_dump(dump, file);
  open_bundle(file);
}

const std::map<std::string, std::function<void(std::string_view)>> kReaders{
    {"dump", check_dump},
    {"npy", [](auto bytes) { read_dump(saved(bytes, "x.npy")); }},
    {"gguf", [](auto bytes) { read_gguf(saved(bytes, "model.gguf"), "w"); }},
    {"bundle", [](auto bytes) { open_bundle(saved(bytes, "bundle.safetensors")); }},
    {"description", open_description},
    {"cases", [](auto bytes) { load_cases({saved(bytes, "cases.json")}); }}};

}  // namespace
}  // namespace guardbit::harness

// GUARDBIT_READER names the reader.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const char* const name = std::getenv("GUARDBIT_READER");
  const auto& read = guardbit::harness::kReaders.at(name != nullptr ? name : "dump");
  try {
    read({data, size});
  } catch (const std::exception&) {
    return 0;
  }
  return 0;
}
