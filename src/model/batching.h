#pragma once

#include <span>
#include <vector>

#include "tensor/tensor.h"

// Joining requests into a batch, and splitting its answer. A request is its list of input tensors.
namespace cotenant {

using Requests = std::span<const std::vector<Tensor>* const>;

// Equal for requests whose inputs have the same names, and shapes that differ only in their first
// axis.
uint64_t shape_key(const std::vector<Tensor>& inputs);

// The result may be scattered.
std::vector<Tensor> join_inputs(Requests requests);

// Each request's own rows of a batch's outputs. Throws InputError if an output does not have one
// row for each row of input.
std::vector<std::vector<Tensor>> split_outputs(const std::vector<Tensor>& outputs,
                                               Requests requests);

}  // namespace cotenant
