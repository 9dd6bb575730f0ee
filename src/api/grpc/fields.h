#pragma once

#include <optional>

#include "tensor/scattered.h"

namespace cotenant::rpc {

// A serialised message, less one repeated field of bytes that a parser would copy.
struct SplitMessage {
  std::string rest;
  std::vector<Fragments> values;  // Of that field. They point into the message.
};

// Nothing if the message is malformed, or has a group, which only a parser can find the end of.
std::optional<SplitMessage> split_off_field(const Fragments& message, int number);

}  // namespace cotenant::rpc
