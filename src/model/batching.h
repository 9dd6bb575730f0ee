#pragma once

#include <span>
#include <vector>

#include "engine/engine.h"

// Joining requests into a batch, and splitting its answer. A request is its list of input tensors.
namespace cotenant {

using Requests = std::span<const std::vector<Tensor>* const>;

// Equal for requests whose inputs differ only in value and in their first axis.
uint64_t shape_key(const std::vector<Tensor>& inputs);

std::vector<Tensor> join_inputs(Requests requests);

// Each request's own rows of the outputs. Throws InputError if the engine refuses the batch, or if
// an output does not have one row for each row of input.
std::vector<std::vector<Tensor>> run_together(const Session& session, Requests requests,
                                              const std::vector<std::string>& outputs);

}  // namespace cotenant
