#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/data_type.h"

namespace cotenant {

using Shape = std::vector<int64_t>;

std::string format_shape(const Shape& shape);

// Nothing if an axis is negative, or if there are more elements than any machine could hold.
std::optional<size_t> count_elements(const Shape& shape);

// What a model takes or gives. An axis of -1 may have any length.
struct TensorSpec {
  std::string name;
  DataType type = DataType::kFp32;
  Shape shape;
  bool any_rank = false;  // The model does not say how many axes there are.
  bool optional = false;
  int most_rows =
      0;  // Above 0, the first axis is a batch of 1 to this many, whatever `shape` says.

  bool accepts(const Shape& actual) const;

  // The shape in which the last free axis takes up `elements`, and other free axes are 1.
  Shape shape_holding(size_t elements) const;
};

struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

std::vector<std::string> names_of(const std::vector<TensorSpec>& specs);

// Row-major, little-endian elements. Each element of BYTES has a 4-byte length before it. Copies
// share the data, which never changes.
struct Tensor {
  std::string name;
  DataType type = DataType::kFp32;
  Shape shape;
  std::string_view data;
  std::shared_ptr<const void> owner;  // Keeps `data` alive.

  static Tensor owning(std::string name, DataType type, Shape shape, std::string data);

  size_t elements() const { return count_elements(shape).value_or(0); }
};

void append_bytes_element(std::string& data, std::string_view element);

// The elements of BYTES data, or nothing if a length runs past its end.
std::optional<std::vector<std::string_view>> split_bytes_elements(std::string_view data);

// Joins tensors that differ only in their first axis.
Tensor concatenate(std::span<const Tensor* const> parts);

// Part of a tensor's first axis, without a copy.
Tensor slice_rows(const Tensor& tensor, int64_t first, int64_t count);

// Whether two answers are alike in type and shape, and differ in value by no more than kernels
// round: those for other shapes, or one that adds up in no fixed order.
bool are_same_answer(const Tensor& a, const Tensor& b);

}  // namespace cotenant
