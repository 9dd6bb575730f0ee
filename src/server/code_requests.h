#pragma once

#include "codecs/request.h"
#include "executor/exchange.h"
#include "server/task.h"

// Between tasks, and what a model that is code is asked and answers.
namespace cotenant {

inline ModelRequest request_of(const Task& task) {
  std::string parameters(task.options.parameters);
  if (const auto timeout_us = task.options.timeout / std::chrono::microseconds(1); timeout_us > 0) {
    codecs::append_parameter(parameters, "timeout", static_cast<uint64_t>(timeout_us));
  }
  return {task.inputs, task.outputs, std::string(task.options.id), std::move(parameters)};
}

// Only INVALID_ARGUMENT says that the request is at fault, and so counts against no SLO.
inline Outcome outcome_of(ModelResponse response) {
  return {.status = response.code == 0                                 ? RequestStatus::kServed
                    : response.code == response_code::kInvalidArgument ? RequestStatus::kInvalid
                                                                       : RequestStatus::kFailed,
          .message = std::move(response.error),
          .outputs = std::move(response.outputs),
          .code = response.code,
          .parameters = std::move(response.parameters)};
}

}  // namespace cotenant
