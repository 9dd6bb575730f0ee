#pragma once

#include "api/kserve/protocol.h"
#include "api/openai/text_request.h"

namespace cotenant::openai {

// A request that a transport has read. What it refers to must live until the request is answered.
struct Posted {
  codecs::BodyBuffer& body;  // It is let go of once it is parsed.
  Reservation& memory;
  const std::function<bool()>& is_abandoned;
  Time received;
  bool forwarded;
};

// Runs the request as an inference of the model that its body names. Calls `done` once: at once, or
// later from another thread.
void infer_texts(const api::Protocol& protocol, TextTask task, const Posted& posted,
                 const api::Protocol::Done& done);

}  // namespace cotenant::openai
