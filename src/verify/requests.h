#pragma once

#include <string>
#include <vector>

#include "policy/profile.h"
#include "verify/local_server.h"

namespace cotenant::verify {

// What one model or pipeline is sent.
struct RequestSet {
  std::vector<std::string> requests;  // As client::serialised() gives them.
  std::vector<size_t> deck;           // Each request's index, as many times as its share says.
};

// A model's `sample_inputs`, or else made-up inputs with the rows and sizes of its profile's mix. A
// pipeline takes those of the stages that read its inputs. Throws InputError.
RequestSet requests_for(const LocalServer& server, const Profiles& profiles,
                        const std::string& name);

}  // namespace cotenant::verify
