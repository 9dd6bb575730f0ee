#include "graph/arithmetic.h"

#include <algorithm>
#include <functional>

#include "graph/cuts.h"
#include "graph/families.h"

namespace cotenant::graph {
namespace {

using Index = std::vector<int64_t>;

// The element of an input, which is broadcast if it has fewer or shorter axes than `index`.
const Dim& element_at(const Step& step, size_t input, const Index& index) {
  const Index shape = small_shape(step.shape(input)).value();
  if (shape.size() > index.size()) give_up();
  size_t flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t at = shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis];
    if (at < 0 || at >= shape[axis]) give_up();
    flat = flat * shape[axis] + at;
  }
  return step.elements(input).at(flat);
}

std::optional<Dim> is_less(const Dim& a, const Dim& b) {
  if (a == b || (b.constant() && a.is_at_least(*b.constant()))) return 0;
  if (a.constant() && *a.constant() < INT64_MAX && b.is_at_least(*a.constant() + 1)) return 1;
  return std::nullopt;
}

std::optional<Dim> of_two_integers(std::string_view op, const Dim& a, const Dim& b) {
  if (op == "Add") return a + b;
  if (op == "Sub") return a + b * -1;
  if (op == "Mul") return a * b;
  if (op == "Less") return is_less(a, b);
  if (op == "Greater") return is_less(b, a);
  if (op == "Equal" && a == b) return 1;
  if (op == "Equal" && (is_less(a, b) == Dim(1) || is_less(b, a) == Dim(1))) return 0;
  if ((op == "Max" || op == "Min") && is_less(a, b) == Dim(0)) return op == "Max" ? a : b;
  if ((op == "Max" || op == "Min") && is_less(b, a) == Dim(0)) return op == "Max" ? b : a;
  if (op == "Min" && a.is_at_least(0) && b.is_at_least(0)) return shorter(a, b);
  if (op != "Div" && op != "Mod") return std::nullopt;
  if (const auto quotient = exact_quotient(a, b)) return op == "Div" ? *quotient : 0;
  if (!a.is_at_least(0) || !b.is_at_least(1)) return std::nullopt;
  if (!a.constant() || !b.constant()) return Dim::derived(id_of(op), {a, b}, 0);
  return op == "Div" ? *a.constant() / *b.constant() : *a.constant() % *b.constant();
}

std::optional<Dim> cast(const Value& from, const Value& to, const Dim& element) {
  if (from.type == to.type) return element;
  if (!element.constant()) return from.is_index() && to.is_index() ? element : std::optional<Dim>();
  if (to.type == kBool) return element != 0;
  const int64_t number = *element.constant();
  const bool is_held = to.type == kInt64 || (number > -1e7 && number < 1e7);
  return is_held && (to.is_index() || to.type == kFloat) ? element : std::optional<Dim>();
}

Dim elementwise(const Step& step, const Value& output, const Index& index) {
  const std::string& op = step.node.op;
  Dims operands;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.has(i)) operands.push_back(element_at(step, i, index));
  }
  std::optional<Dim> result;
  if (op == "Cast") {
    result = cast(step.in(0), output, operands.at(0));
  } else if (op == "Where" && operands.at(0).constant()) {
    result = operands.at(operands[0] != 0 ? 1 : 2);
  } else if (op == "Not" && operands.at(0).constant()) {
    result = operands[0] == 0;
  } else if (step.in(0).is_index() && operands.size() == 2) {
    result = of_two_integers(op, operands[0], operands[1]);
  } else if (step.in(0).is_index() && op == "Neg") {
    result = operands[0] * -1;
  } else if (op == "Abs" && operands[0].is_at_least(0)) {
    result = operands[0];
  }
  return result.value_or(Dim::derived(id_of(op, step.serial), operands));
}

Dim concatenated(const Step& step, Index index) {
  const size_t axis = step.axis(0, index.size());
  for (size_t input = 0;; ++input) {
    const int64_t length = step.shape(input).at(axis).constant().value();
    if (index[axis] < length) return element_at(step, input, index);
    index[axis] -= length;
  }
}

Dim gathered(const Step& step, const Index& index) {
  const size_t axis = step.axis(0, step.rank(0));
  if (index.size() + 1 != step.rank(0) + step.rank(1)) give_up();
  const auto first = index.begin() + static_cast<ptrdiff_t>(axis);
  const auto end = first + static_cast<ptrdiff_t>(step.rank(1));
  Index source(index.begin(), first);
  source.push_back(static_cast<int64_t>(
      axis_in(element_at(step, 1, {first, end}), step.shape(0)[axis].constant().value())));
  source.insert(source.end(), end, index.end());
  return element_at(step, 0, source);
}

Dim sliced(const Step& step, Index index) {
  for (const Cut& cut : cuts_of(step)) {
    index.at(cut.axis) = cut.range().value().first + index.at(cut.axis) * *cut.step.constant();
  }
  return element_at(step, 0, index);
}

Dim transposed(const Step& step, const Index& index) {
  Index source(index.rbegin(), index.rend());
  if (const auto order = step.list("perm", 1)) {
    for (size_t axis = 0; axis < index.size(); ++axis) {
      source[axis_in(order->at(axis), index.size())] = index[axis];
    }
  }
  return element_at(step, 0, source);
}

std::function<Dim(const Index&)> element_rule(const Step& step, const Value& output) {
  const std::string& op = step.node.op;
  const auto by = [&step](auto rule) { return std::bind_front(rule, std::cref(step)); };
  if (is_elementwise(op)) return [&](const Index& at) { return elementwise(step, output, at); };
  if (op == "Concat") return by(concatenated);
  if (op == "Gather") return by(gathered);
  if (op == "Slice") return by(sliced);
  if (op == "Transpose") return by(transposed);
  if (op == "Expand") return [&](const Index& at) { return element_at(step, 0, at); };
  if (op == "Range") {
    return [&](const Index& at) {
      return element_at(step, 0, {}) + element_at(step, 2, {}) * at.at(0);
    };
  }
  if (op == "ReduceProd" && product(*output.shape) == 1 && output.is_index()) {
    return [&](const Index& /*at*/) { return product(step.elements(0)); };
  }
  if (op == "ConstantOfShape" && step.node.tensors.contains("value")) {
    return
        [&](const Index& /*at*/) { return step.node.tensors.at("value").elements.value().at(0); };
  }
  return nullptr;
}

}  // namespace

std::optional<Dims> compute_elements(const Step& step, const Value& output) {
  const std::optional<Index> shape = small_shape(output.shape);
  const auto is_known = [](const Value* input) { return input == nullptr || input->elements; };
  if (!shape || step.node.outputs.size() != 1 || !std::ranges::all_of(step.inputs, is_known)) {
    return std::nullopt;
  }
  const int64_t count = *product(*output.shape).constant();
  try {
    if (only_reshapes(step.node.op)) {
      return std::ssize(step.elements(0)) == count ? step.in(0).elements : std::nullopt;
    }
    const auto rule = element_rule(step, output);
    if (!rule) return std::nullopt;
    Dims elements;
    for (int64_t flat = 0; flat < count; ++flat) {
      Index index(shape->size());
      for (int64_t rest = flat, axis = std::ssize(index) - 1; axis >= 0; --axis) {
        index[axis] = rest % (*shape)[axis];
        rest /= (*shape)[axis];
      }
      elements.push_back(rule(index));
    }
    return elements;
  } catch (const std::exception&) {
    return std::nullopt;  // Something that it needs is no constant, or is out of range.
  }
}

}  // namespace cotenant::graph
