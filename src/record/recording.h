#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "client/target.h"
#include "record/traffic.h"

namespace cotenant::record {

// A live server's settings, costs and traffic.
struct Recording {
  nlohmann::ordered_json config;           // Without rates, and without the names of files.
  std::string profiles_csv;                // Empty if no model runs on the server itself.
  std::string pairs_csv;                   // Empty if the server has no pairs.
  std::map<std::string, Traffic> traffic;  // For every model and pipeline of `config`.
  Duration length{0};                      // Of the traffic's window.
  Duration age{0};                         // Since that window's end.
};

// With `watch`, the traffic is what comes in that time, or until `wait` returns false. Otherwise it
// is the recent traffic that the server remembers. Throws if the server does not answer as it must.
Recording take_recording(const client::Target& target, std::optional<Duration> watch,
                         const std::function<bool(Duration)>& wait);

}  // namespace cotenant::record
