#pragma once

#include <memory>
#include <string>

#include "graph/dim.h"

namespace cotenant::graph {

// The elements of a tensor are followed one by one only up to this many.
inline constexpr int64_t kMostElements = 64;

// ONNX's numbers for the types that shape arithmetic uses.
enum ElementType { kUnknownType = 0, kFloat = 1, kInt32 = 6, kInt64 = 7, kBool = 9 };

// Why nothing more can be said of a tensor.
struct Obstacle {
  std::string reason;          // Names the operator.
  bool rows_interact = false;  // As against an operator that the proof does not know.
};

// What is known of a tensor on every input.
struct Value {
  enum class Kind {
    kFixed,        // Depends neither on the rows' data nor on their number: a weight, say.
    kSizes,        // Small, and its `elements` depend on the number of rows: a shape.
    kRows,         // Each row has its own part, which is what that row would give alone.
    kRowNumbers,   // Laid out as kRows. An element is its row's number * `stride` + an offset.
    kCoordinates,  // Laid out as kRows, but along the last axis the row's number comes first.
    kUnproven,
  };
  Kind kind = Kind::kFixed;
  int type = kUnknownType;
  std::optional<Dims> shape;
  std::optional<Dims> elements;  // Row-major.

  // Where the rows lie: index i of `axis` belongs to row (i / inner) % rows. The axis is longer
  // than the number of rows where a reshape has merged it with others.
  size_t axis = 0;
  Dim inner = 1;

  Dim stride;
  std::optional<Dim> below;  // Each element, or each offset, is from 0 to one less than this.

  std::shared_ptr<const Obstacle> obstacle;

  bool is_fixed() const { return kind == Kind::kFixed; }
  bool has_rows() const { return kind >= Kind::kRows && kind <= Kind::kCoordinates; }
  bool is_index() const { return type == kInt32 || type == kInt64; }
};

// The lengths of a shape, if all are constants and it has at most kMostElements elements.
std::optional<std::vector<int64_t>> small_shape(const std::optional<Dims>& shape);

}  // namespace cotenant::graph
