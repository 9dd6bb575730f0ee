#pragma once

#include <functional>

#include "tensor/tensor.h"

// Runs that show what a model allows, since its file does not say.
namespace cotenant {

// Gives all of a model's outputs for one request.
using Runner = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

// A request of the same shapes that the model also takes, with real numbers up to `scale`.
std::vector<Tensor> other_request(const std::vector<Tensor>& inputs, double scale,
                                  const Runner& run);

// A first axis that is free may still be time, or be summed over. So the model has to show that
// rows run together get the answers that they get alone. `row` is a request of one row.
bool rows_are_independent(const std::vector<Tensor>& row, const Runner& run);

}  // namespace cotenant
