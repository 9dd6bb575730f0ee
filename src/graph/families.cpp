#include "graph/families.h"

#include <set>

namespace cotenant::graph {

using Names = std::set<std::string_view>;

bool is_elementwise(std::string_view op) {
  // clang-format off
  static const Names kNames = {
      "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BitShift",
      "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast", "Ceil", "Celu", "Clip", "Cos",
      "Cosh", "Div", "Dropout", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu", "Greater",
      "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu",
      "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod", "Mul", "Neg", "Not", "Or",
      "PRelu", "Pow", "Reciprocal", "RegexFullMatch", "Relu", "Round", "Selu", "Shrink", "Sigmoid",
      "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "StringConcat", "Sub", "Sum", "Swish",
      "Tan", "Tanh", "ThresholdedRelu", "Where", "Xor",
      "ai.onnx.ml.Binarizer", "ai.onnx.ml.CategoryMapper", "ai.onnx.ml.LabelEncoder",
      "com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.Gelu",
      "com.microsoft.QuickGelu"};
  // clang-format on
  return kNames.contains(op);
}

bool only_reshapes(std::string_view op) {
  static const Names kNames = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"};
  return kNames.contains(op);
}

bool only_moves(std::string_view op) {
  static const Names kNames = {"Expand", "Slice", "Tile", "Transpose"};
  return only_reshapes(op) || kNames.contains(op);
}

}  // namespace cotenant::graph
