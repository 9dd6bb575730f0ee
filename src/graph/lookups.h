#pragma once

#include "graph/graph.h"

namespace cotenant::graph {

// Every element of an input picks a row of a table of weights, as a token's id does.
struct Lookup {
  std::string input;
  std::string table;
  int64_t rows = 0;
};

// Those that every run makes.
std::vector<Lookup> find_lookups(const Graph& graph);

}  // namespace cotenant::graph
