#include "graph/step.h"

namespace cotenant::graph {

void give_up(const char* reason) { throw EndOfProof(reason, false); }

void rows_interact(const char* reason) { throw EndOfProof(reason, true); }

const Value& Step::in(size_t input) const {
  if (!has(input)) give_up();
  return *inputs[input];
}

const Dims& Step::shape(size_t input) const {
  if (!in(input).shape) give_up("has an input whose shape is not known");
  return *in(input).shape;
}

const Dims& Step::elements(size_t input) const {
  if (in(input).has_rows()) rows_interact("takes a shape or a parameter from the data");
  if (!in(input).elements) give_up("has a shape or a parameter that is not known");
  return *in(input).elements;
}

int64_t Step::integer(std::string_view attribute, int64_t usual) const {
  const auto found = node.integers.find(attribute);
  return found == node.integers.end() || found->second.empty() ? usual : found->second.front();
}

std::string_view Step::text(std::string_view attribute, std::string_view usual) const {
  const auto found = node.texts.find(attribute);
  return found == node.texts.end() ? usual : found->second;
}

std::optional<Dims> Step::list(std::string_view attribute, size_t input) const {
  if (has(input)) return elements(input);
  const auto found = node.integers.find(attribute);
  if (found == node.integers.end()) return std::nullopt;
  return Dims(found->second.begin(), found->second.end());
}

std::optional<std::vector<size_t>> Step::axes(size_t input, size_t of_rank) const {
  const std::optional<Dims> listed = list("axes", input);
  if (!listed) return std::nullopt;
  std::vector<size_t> found;
  for (const Dim& one : *listed) found.push_back(axis_in(one, of_rank));
  return found;
}

size_t Step::axis(int64_t usual, size_t of_rank) const {
  return axis_in(integer("axis", usual), of_rank);
}

size_t axis_in(const Dim& axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  const int64_t number = axis.constant().value_or(count);
  if (number < -count || number >= count) give_up();
  return number < 0 ? number + count : number;
}

}  // namespace cotenant::graph
