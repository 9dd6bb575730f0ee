#pragma once

#include "tensor/tensor.h"

namespace cotenant {

// The values that an input may hold, where each picks a row of a table of weights.
struct IndexRange {
  std::string input;
  int64_t least = 0;
  int64_t most = 0;
  std::string table;  // A request with an input of this name brings a table of its own.
};

// Throws InputError for a value outside its range. A GPU would answer it with zeros, or with an
// assertion that ends every process under the same MPS daemon. Inputs may be scattered.
void check_indices(std::span<const IndexRange> ranges, std::span<const Tensor> inputs);

}  // namespace cotenant
