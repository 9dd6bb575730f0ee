#pragma once

#include <vector>

#include "tensor/tensor.h"

namespace cotenant {

// How many different guesses made_up_inputs() has. A model may refuse some of them.
inline constexpr int kInputGuesses = 8;

// One request's required inputs, for a model that comes with no samples. A free first axis is 1.
// In the first guess a free image axis is 224 and any other is 64, as for a short text. Integers
// are 1 or 2, which suit a table of ids and a divisor, a mask is all ones, and real numbers go up
// to `scale`.
std::vector<Tensor> made_up_inputs(const std::vector<TensorSpec>& specs, int guess, uint64_t seed,
                                   double scale = 1);

}  // namespace cotenant
