#pragma once

#include <cstddef>

// The host memory that engines compute in, shared by every session of the process.
//
// A fresh page costs a fault, so large blocks are kept from run to run. An engine's own arena would
// keep its largest run's for good. Here a block that has been idle for 2 s goes back to the system,
// except for the 128 MiB that were used last. Thread-safe.
namespace cotenant {

// Aligned to 64 bytes. Null if there is no memory.
void* allocate_tensor_memory(size_t bytes);
void free_tensor_memory(void* data);

// Returns every idle block to the system now.
void release_idle_tensor_memory();

// While one lives, what its thread allocates is not kept for reuse. Weights and their temporary
// copies are of no use to runs. At its end the weights are moved to huge pages.
class LoadingWeights {
 public:
  LoadingWeights();
  ~LoadingWeights();
  LoadingWeights(const LoadingWeights&) = delete;
  LoadingWeights& operator=(const LoadingWeights&) = delete;
};

}  // namespace cotenant
