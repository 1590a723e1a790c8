// A device, with what it can do at best.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "harness/probes/torch/device.h"
#include "harness/tensors/host_tensor.h"

namespace guardbit::bench {

class Machine {
 public:
  explicit Machine(const std::string& device_name);

  harness::Device& device() const { return *device_; }
  /// Its fingerprint also holds what moves times and no bits.
  harness::DeviceInfo info() const;

  /// More bytes than the last-level caches hold.
  double bytes_past_cache() const;
  /// The bytes that a large copy_ reads and writes in a second. A busy machine does not say.
  std::optional<double> bandwidth();
  /// The operations a second of a large `linear`, in `dtype` or in float32 if that is faster.
  std::optional<double> peak_rate(harness::DType dtype);

  /// The figures that have been measured so far.
  harness::Json measured() const;

 private:
  std::optional<double> linear_rate(harness::DType dtype);

  std::unique_ptr<harness::Device> device_;
  bool tried_bandwidth_ = false;
  std::optional<double> bandwidth_;
  std::map<std::string, std::optional<double>> rates_;  // By dtype.
};

}  // namespace guardbit::bench
