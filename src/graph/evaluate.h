#pragma once

#include "graph/step.h"

namespace cotenant::graph {

// What is known of the outputs of a node that has no body, from what is known of its inputs. Where
// the proof ends, they are kUnproven.
std::vector<Value> evaluate(const Step& step);

// Outputs of which nothing is known, for that reason.
std::vector<Value> unproven(const Node& node, const EndOfProof& end);

// False for a node that draws random numbers, or whose operator is of an unknown domain.
bool is_repeatable(const Node& node);

}  // namespace cotenant::graph
