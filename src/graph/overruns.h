#pragma once

#include <span>

#include "graph/graph.h"
#include "tensor/tensor.h"

// On a tensor that is too short, some of ONNX Runtime's kernels read past its end and do not fail.
// They then answer with what an earlier request left in memory, or crash.
namespace cotenant::graph {

// Whether the graph has such an operator.
bool may_overrun(const Graph& graph);

// Throws InputError if inputs of these shapes would give such an operator too short a tensor.
void check_no_overrun(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace cotenant::graph
