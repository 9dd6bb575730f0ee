#pragma once

#include <functional>
#include <memory>

#include "device/cuda/gpu.h"

struct CUgraphExec_st;

namespace cotenant {

// Work that is captured from a stream once, and then launched whole by one call. It keeps to the
// stream's SMs, and to the addresses that it was captured with. For use with the GPU entered.
class Graph {
 public:
  // What `queue_work` puts on the stream is not run. Throws std::runtime_error if it waits for the
  // GPU, or involves the host's memory, which may be gone by the time of a launch.
  Graph(const GpuStream& stream, const std::function<void()>& queue_work);

  void launch() const;

 private:
  const GpuStream& stream_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace cotenant
