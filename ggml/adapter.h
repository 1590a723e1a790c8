// What guardbit asks of ggml. ggml's enums and structs change from week to week, so all code that
// includes its headers is in this folder, and is compiled for the build that is to be verified.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace guardbit::ggml {

using Bytes = std::vector<std::byte>;
/// In ggml's order, with the fastest axis first.
using Axes = std::array<int64_t, 4>;
/// A line runs along the first axis. Lines are numbered along the other three.
using Lines = std::vector<int64_t>;

struct Tensor {
  std::string type;  ///< ggml's name, in lower case.
  Axes sizes = {};
  Axes strides = {};  ///< In bytes.
};

struct Node {
  std::string op;                 ///< As ggml_op_desc gives it, such as "MUL_MAT" or "SWIGLU".
  std::map<int, Tensor> sources;  ///< By their places in the node.
  std::map<std::string, double> settings;
  bool is_repacked = false;  ///< Whether source 0 is in one of the device's extra buffer types.
};

/// What one run of a node left in memory.
struct Effects {
  Bytes result;
  std::vector<int> changed_sources;
  bool wrote_outside = false;
};

class Graph {
 public:
  virtual ~Graph() = default;
  /// `sources` hold their gaps too. The result starts as bytes of `poison`.
  virtual Effects run(const std::map<int, Bytes>& sources, uint8_t poison) = 0;
};

struct Device {
  std::string name;     ///< Such as "Vulkan0".
  std::string backend;  ///< Such as "Vulkan".
  std::string description;
  std::vector<std::string> features;
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// Null, if the device does not support the node.
  virtual std::unique_ptr<Graph> build(const Node& node) = 0;
};

/// A node of a model, just after it ran.
struct SeenNode : Node {
  std::string name;
  std::string device;
  std::string unreadable;  ///< Why it cannot be read. If so, only `op` and the names are set.
  Tensor result;
  /// These lines, without gaps, of a source as it was before the node ran, or of kResult.
  std::function<Bytes(int source, const Lines&)> read;
  std::function<void(const Lines&, const Bytes&)> write_result;

  static constexpr int kResult = -1;
};

using Watcher = std::function<void(const SeenNode&)>;

class Model {
 public:
  virtual ~Model() = default;
  /// The logits of each new token, one after the other. The first run takes the likeliest tokens,
  /// and later ones repeat them. `watcher` may be empty.
  virtual std::vector<float> run(int new_tokens, const Watcher& watcher) = 0;
};

/// Its functions throw std::runtime_error.
class Adapter {
 public:
  virtual ~Adapter() = default;
  virtual std::string version() const = 0;
  virtual std::vector<Device> devices() const = 0;
  virtual std::unique_ptr<Backend> open(const std::string& device) = 0;
  virtual std::unique_ptr<Model> load(const std::string& file, const std::string& device,
                                      const std::string& prompt) = 0;
};

/// The function that gives the library's Adapter. Its number rises with each change to this file.
inline constexpr const char* kEntryPoint = "guardbit_ggml_adapter_1";

}  // namespace guardbit::ggml
