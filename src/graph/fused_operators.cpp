#include "graph/fused_operators.h"

#include "graph/labels.h"

namespace cotenant::graph {

// Inputs: states, weights, bias, mask, past states, and a bias of [batch or 1, heads, length,
// length].
AxisMap fused_attention(const Step& step) {
  if (step.rank(0) != 3 || step.rank(1) != 2 || step.has(4) || step.has(6)) give_up();
  if (step.has(3) && (step.rank(3) > 3 || step.shape(3).at(0) != step.shape(0)[0])) give_up();
  const std::optional<Dims> widths = step.list("qkv_hidden_sizes", SIZE_MAX);
  const std::optional<Dim> width =
      widths && widths->size() == 3 ? widths->back() : exact_quotient(step.shape(1)[1], 3);
  if (!width) give_up();
  const Labels mask = step.has(3) ? leading(step.rank(3)) : Labels();
  return {.inputs = {leading(3), {}, {}, mask, {}, leading(4)},
          .outputs = {leading(3)},
          .lengths = {{1, step.shape(0)[1]}, {2, *width}}};
}

// Inputs: ids, segments, three tables, scale, bias, mask and positions. The second output is each
// row's length.
AxisMap fused_embedding(const Step& step) {
  if (step.rank(0) != 2 || step.rank(2) != 2) give_up();
  const Labels text = leading(2);
  return {.inputs = {text, text, {}, {}, {}, {}, {}, text, text},
          .outputs = {leading(3), leading(1), leading(3)},
          .lengths = {{1, step.shape(0)[1]}, {2, step.shape(2)[1]}}};
}

// The last output is the sum of the first two inputs. Those between are of training.
AxisMap fused_skip_normalization(const Step& step) {
  if (step.rank(0) != 3) give_up();
  AxisMap map = in_place(step, leading(3, 2));
  map.inputs.push_back(part(leading(3, 2), 3 - step.rank(1)));
  return map;
}

}  // namespace cotenant::graph
