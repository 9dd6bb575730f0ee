#pragma once

#include <string>

#include "config/declaration.h"

// Answers to the protocol's request for a model's configuration.
namespace cotenant {

struct ServedModel {
  const std::string& name;
  const std::string& platform;
  const Signature& signature;  // With the batch axis, as in the model's metadata.
  int max_batch_size;
  const Declaration* declaration;  // May be null.
  bool is_batched = false;
};

// What the model's config.pbtxt says, if it has one, completed from what is served. It has the
// fields' own names, integers as numbers, and no key for an absent message. The `upstream`
// parameter is without its secrets.
std::string config_reply_json(const ServedModel& model);

}  // namespace cotenant
