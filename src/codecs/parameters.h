#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "codecs/request.h"

// Parameters that are kept as the members of a JSON object. These throw InputError for other text.
namespace cotenant::codecs {

void for_each_parameter(std::string_view members,
                        const std::function<void(std::string_view, const Parameter&)>& visit);

// Those whose values the protocol has, written afresh.
std::string checked_parameters(std::string_view members);

}  // namespace cotenant::codecs
