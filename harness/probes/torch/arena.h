// A call's input tensors on a device, each in the chosen layout and surrounded by NaNs.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <map>
#include <string>

#include "harness/ops/op.h"
#include "harness/probes/calls.h"

namespace guardbit::harness {

using DeviceTensors = std::map<std::string, at::Tensor>;

class Arena {
 public:
  /// Supplied strides are kept, unless a layout other than "contiguous" is asked for. `inputs` must
  /// outlive the arena.
  Arena(const Op& op, const Inputs& inputs, const std::string& layout, c10::Device device);

  const DeviceTensors& tensors() const { return views_; }

  /// Queues, on the current stream, the copies that fill the tensors.
  void load(Contents contents);

  /// Compares all memory with what was loaded, where the tensors `written` may rightly differ.
  void inspect(const Names& written, MemoryFaults& faults) const;

  /// The names of the tensors whose memory, guard bands included, `output` points into.
  Names aliased_by(const at::Tensor& output) const;

 private:
  struct Slab {
    at::Tensor memory;                 // The elements and their guard bands.
    std::array<at::Tensor, 2> images;  // What `memory` holds, by Contents.
    Strides in_image;
    size_t turn = 0;                    // By how many bytes the decoy is rolled.
    const HostTensor* dense = nullptr;  // On the host, a dense tensor serves in place of images.
  };

  std::map<std::string, Slab> slabs_;
  DeviceTensors views_;
  Contents loaded_ = Contents::kReal;
};

}  // namespace guardbit::harness
