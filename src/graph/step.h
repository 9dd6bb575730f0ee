#pragma once

#include <exception>
#include <span>

#include "graph/graph.h"

namespace cotenant::graph {

// Thrown where an operator ends the proof. `reason` goes on from the operator's name.
struct EndOfProof : std::exception {
  EndOfProof(const char* why, bool interact) : reason(why), rows_interact(interact) {}
  const char* reason;
  bool rows_interact;
};

// An operator whose effect on rows is not known.
[[noreturn]] void give_up(const char* reason = "is used in a way that the proof does not follow");

// An operator whose result for one row depends on other rows, or on their number.
[[noreturn]] void rows_interact(const char* reason = "combines rows");

// One node, with what is known of its inputs. Asking for something that is not known gives up.
struct Step {
  const Node& node;
  std::vector<const Value*> inputs;  // Null where one is left out.
  Dim rows;                          // A constant for a file that fixes its first axis.
  uint64_t serial = 0;               // Tells this step's new symbols from all others.

  bool has(size_t input) const { return input < inputs.size() && inputs[input] != nullptr; }
  const Value& in(size_t input) const;
  const Dims& shape(size_t input) const;
  size_t rank(size_t input) const { return shape(input).size(); }
  const Dims& elements(size_t input) const;

  int64_t integer(std::string_view attribute, int64_t usual) const;
  std::string_view text(std::string_view attribute, std::string_view usual) const;

  // A list that earlier opsets have as an attribute and later ones as an input.
  std::optional<Dims> list(std::string_view attribute, size_t input) const;

  // The same, as axes of a tensor of that rank.
  std::optional<std::vector<size_t>> axes(size_t input, size_t of_rank) const;

  // The attribute `axis`, of a tensor of that rank.
  size_t axis(int64_t usual, size_t of_rank) const;

  Dim new_length(uint64_t number) const {
    return Dim::unknown(id_of("length", serial) + number, 0);
  }
};

// Counts a negative axis from the end.
size_t axis_in(const Dim& axis, size_t rank);

}  // namespace cotenant::graph
