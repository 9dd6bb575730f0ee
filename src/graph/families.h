#pragma once

#include <string_view>

// Groups of operators that the proof treats alike.
namespace cotenant::graph {

// Each element of the result comes from the inputs' elements at the same place, once broadcast.
bool is_elementwise(std::string_view op);

// The result has the first input's elements in the same order.
bool only_reshapes(std::string_view op);

// Each element of the result is one of the first input's.
bool only_moves(std::string_view op);

}  // namespace cotenant::graph
