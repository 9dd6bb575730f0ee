#include "tensor/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensor/scattered.h"

namespace cotenant {

static_assert(std::endian::native == std::endian::little, "tensors are kept in wire order");

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::optional<size_t> count_elements(const Shape& shape) {
  constexpr size_t kMost = size_t{1} << 48;
  size_t count = 1;
  size_t bound = 1;  // An axis of 0 must not hide absurd ones, which engines multiply out.
  for (const int64_t length : shape) {
    if (length < 0 || static_cast<size_t>(length) > kMost / bound) return std::nullopt;
    count *= length;
    bound *= std::max<int64_t>(length, 1);
  }
  return count;
}

bool TensorSpec::accepts(const Shape& actual) const {
  if (most_rows > 0 && (actual.empty() || actual[0] < 1 || actual[0] > most_rows)) return false;
  if (any_rank) return true;
  if (actual.size() != shape.size()) return false;
  for (size_t axis = most_rows > 0 ? 1 : 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0 && shape[axis] != actual[axis]) return false;
  }
  return true;
}

Shape TensorSpec::shape_holding(size_t elements) const {
  Shape filled = shape;
  std::ranges::replace(filled, -1, 1);
  const auto last_free = std::find(shape.rbegin(), shape.rend(), -1);
  const size_t others = count_elements(filled).value_or(0);
  if (last_free != shape.rend() && others > 0) {
    filled[shape.rend() - last_free - 1] = static_cast<int64_t>(elements / others);
  }
  return filled;
}

std::vector<std::string> names_of(const std::vector<TensorSpec>& specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

Tensor Tensor::owning(std::string name, DataType type, Shape shape, std::string data) {
  const auto owner = std::make_shared<const std::string>(std::move(data));
  return {std::move(name), type, std::move(shape), *owner, owner};
}

void append_bytes_element(std::string& data, std::string_view element) {
  const auto length = static_cast<uint32_t>(element.size());
  data.append(reinterpret_cast<const char*>(&length), sizeof length);
  data.append(element);
}

std::optional<std::vector<std::string_view>> split_bytes_elements(std::string_view data) {
  std::vector<std::string_view> elements;
  while (!data.empty()) {
    uint32_t length = 0;
    if (data.size() < sizeof length) return std::nullopt;
    std::memcpy(&length, data.data(), sizeof length);
    data.remove_prefix(sizeof length);
    if (data.size() < length) return std::nullopt;
    elements.push_back(data.substr(0, length));
    data.remove_prefix(length);
  }
  return elements;
}

Tensor concatenate(std::span<const Tensor* const> parts) { return gathered(chained(parts)); }

Tensor slice_rows(const Tensor& tensor, int64_t first, int64_t count) {
  if (count == tensor.shape[0]) return tensor;
  if (tensor.type == DataType::kBytes && is_scattered(tensor)) {
    return slice_rows(gathered(tensor), first, count);
  }
  Tensor part = tensor;
  part.shape[0] = count;
  if (tensor.data.empty() && !is_scattered(tensor)) return part;
  const size_t row_elements = tensor.elements() / tensor.shape[0];
  size_t begin = first * row_elements * element_size(tensor.type);
  size_t end = (first + count) * row_elements * element_size(tensor.type);
  if (tensor.type == DataType::kBytes) {
    const std::vector<std::string_view> elements = split_bytes_elements(tensor.data).value();
    const auto offset_of = [&](size_t index) -> size_t {
      if (index == elements.size()) return tensor.data.size();
      return elements[index].data() - tensor.data.data() - sizeof(uint32_t);
    };
    begin = offset_of(first * row_elements);
    end = offset_of((first + count) * row_elements);
  }
  if (is_scattered(tensor)) {
    place_data(part, part_of(fragments_of(tensor), begin, end), tensor.owner);
  } else {
    part.data = tensor.data.substr(begin, end - begin);
  }
  return part;
}

bool are_same_answer(const Tensor& a, const Tensor& b) {
  constexpr double kRounding = 5e-3;  // Of the largest magnitude in them.
  if (a.type != b.type || a.shape != b.shape) return false;
  if (a.data == b.data) return true;
  if (a.type == DataType::kBytes) return false;
  return with_element_type(a.type, [&]<typename Element>(Element) {
    if constexpr (std::is_integral_v<Element>) return false;
    const auto value = [](const Tensor& tensor, size_t index) {
      Element element;
      std::memcpy(&element, tensor.data.data() + index * sizeof element, sizeof element);
      return static_cast<double>(element);
    };
    double largest = 0;
    double difference = 0;
    for (size_t i = 0, count = a.elements(); i < count; ++i) {
      const double x = value(a, i);
      const double y = value(b, i);
      if (std::isfinite(x) != std::isfinite(y)) return false;
      if (!std::isfinite(x)) continue;
      largest = std::max(largest, std::abs(x));
      difference = std::max(difference, std::abs(x - y));
    }
    return difference <= kRounding * largest;
  });
}

}  // namespace cotenant
