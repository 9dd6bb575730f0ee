#pragma once

#include <functional>

#include "graph/step.h"

namespace cotenant::graph {

using Values = std::map<std::string, Value>;
using Visitor = std::function<void(const Step&)>;

// What is known of each tensor that the graph makes, from what is known of its inputs. `visit` is
// called for each node that is sure to run.
Values walk(const Graph& graph, Values inputs, const Dim& rows, Visitor visit = nullptr);

}  // namespace cotenant::graph
