#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "verify/verification.h"

// Promised beside measured.
namespace cotenant::verify {

std::string report_text(const Verification& result);
nlohmann::ordered_json report_json(const Verification& result);

}  // namespace cotenant::verify
