#pragma once

#include "executor/exchange.h"
#include "server/task.h"

// Between tasks, and what a model that is code is asked and answers.
namespace cotenant {

inline constexpr int kInvalidArgumentCode = 3;  // As in ModelResponse.

inline ModelRequest request_of(const Task& task) {
  return {task.inputs, task.outputs, std::string(task.options.id),
          std::string(task.options.parameters)};
}

// Only INVALID_ARGUMENT says that the request is at fault, and so counts against no SLO.
inline Outcome outcome_of(ModelResponse response) {
  return {.status = response.code == 0                      ? RequestStatus::kServed
                    : response.code == kInvalidArgumentCode ? RequestStatus::kInvalid
                                                            : RequestStatus::kFailed,
          .message = std::move(response.error),
          .outputs = std::move(response.outputs),
          .code = response.code,
          .parameters = std::move(response.parameters)};
}

}  // namespace cotenant
