#include "model/index_check.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tensor/scattered.h"

namespace cotenant {
namespace {

void check_elements(const IndexRange& range, const Tensor& input) {
  with_element_type(input.type, [&]<typename Element>(Element index) {
    if constexpr (std::is_integral_v<Element> && !std::is_same_v<Element, bool>) {
      for (size_t at = 0; at + sizeof index <= input.data.size(); at += sizeof index) {
        std::memcpy(&index, input.data.data() + at, sizeof index);
        if (std::cmp_less(index, range.least) || std::cmp_greater(index, range.most)) {
          throw InputError(
              "input '{}': element {} is {}, and the table that it indexes has {} rows", input.name,
              at / sizeof index, index, range.most + 1);
        }
      }
    }
  });
}

}  // namespace

void check_indices(std::span<const IndexRange> ranges, std::span<const Tensor> inputs) {
  for (const IndexRange& range : ranges) {
    const auto input = std::ranges::find(inputs, range.input, &Tensor::name);
    if (input == inputs.end() || input->type == DataType::kBytes) continue;
    if (std::ranges::count(inputs, range.table, &Tensor::name) == 0) {
      check_elements(range, gathered(*input));
    }
  }
}

}  // namespace cotenant
