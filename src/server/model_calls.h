#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "executor/exchange.h"
#include "server/catalog.h"
#include "server/runtime.h"

namespace cotenant {

// As InferenceServer::find(). `inferring` says that a request is to be run and not described.
using FindModel =
    std::function<Lookup(std::string_view name, std::string_view version, bool inferring)>;

// An AnswerCalls for a running batch. Each call is a request to its model's endpoint like any
// other, and the batch is suspended until the last has been answered.
std::vector<ModelResponse> make_calls(Runtime& runtime, const FindModel& find, const Work& work,
                                      std::vector<ModelCall> calls,
                                      const std::function<bool()>& must_stop);

}  // namespace cotenant
