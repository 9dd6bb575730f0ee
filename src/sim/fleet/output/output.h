#pragma once

#include <string>

#include "sim/fleet/study.h"

// A study for the terminal, for programs, and for a budget meeting.
namespace cotenant::fleet {

std::string as_text(const Study& study);
std::string as_json(const Study& study);
std::string as_html(const Study& study);

}  // namespace cotenant::fleet
