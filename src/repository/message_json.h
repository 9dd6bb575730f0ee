#pragma once

#include <string>

namespace google::protobuf {
class Message;
}

namespace cotenant::repository {

// As Triton writes a configuration: with the fields' own names, integers as numbers, and a key for
// every field but an absent message.
std::string message_json(const google::protobuf::Message& message);

}  // namespace cotenant::repository
