#pragma once

#include "graph/step.h"

namespace cotenant::graph {

// The types and shapes that ONNX's own inference gives a node's outputs. A length that it does not
// find is a new symbol, which is right only for an axis that does not depend on the rows.
std::vector<Value> infer_outputs(const Step& step);

}  // namespace cotenant::graph
