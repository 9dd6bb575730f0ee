#pragma once

#include <filesystem>

#include "sim/fleet/readers/read_trace.h"
#include "sim/fleet/readers/samples.h"

namespace cotenant::fleet {

// Adds the answer to a Prometheus range query for dcgm-exporter's metrics of utilisation and
// memory. The bare list of series that promtool prints is read too.
void read_prometheus(const std::filesystem::path& path, const ReadOptions& options,
                     Samples& samples);

}  // namespace cotenant::fleet
