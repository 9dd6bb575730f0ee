#pragma once

#include <string>
#include <string_view>

namespace cotenant::rpc {

// The serialised reply to one request of the reflection service, in either of its versions, which
// differ only in name. Throws InputError.
std::string reflect(std::string_view request);

}  // namespace cotenant::rpc
