#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensor/tensor.h"

// What a model that is code is asked and answers, and what it asks of other models. The fields are
// as in worker/engines/plugin.h.
namespace cotenant {

struct ModelRequest {
  std::vector<Tensor> inputs;
  std::vector<std::string> outputs;
  std::string id;
  std::string parameters;  // The members of a JSON object.
};

// gRPC's status codes, as far as the server gives or reads them. A model may give others.
namespace response_code {
inline constexpr int kCancelled = 1;
inline constexpr int kInvalidArgument = 3;
inline constexpr int kNotFound = 5;
inline constexpr int kUnimplemented = 12;
inline constexpr int kInternal = 13;
inline constexpr int kUnavailable = 14;
}  // namespace response_code

struct ModelResponse {
  int code = 0;  // A response_code, or 0 for success.
  std::string error;
  std::vector<Tensor> outputs;
  std::string parameters;  // The members of a JSON object.
};

struct ModelCall {
  std::string model;
  int64_t version = -1;
  int64_t timeout_us = 0;
  bool asks_readiness = false;
  ModelRequest request;
};

// Makes the calls at once, and blocks until each has its response. Meanwhile it asks `must_stop`
// every few milliseconds, and once that is true it gives up the calls that are left.
using AnswerCalls = std::function<std::vector<ModelResponse>(
    std::vector<ModelCall> calls, const std::function<bool()>& must_stop)>;

}  // namespace cotenant
