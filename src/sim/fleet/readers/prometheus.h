#pragma once

#include <filesystem>

#include "sim/fleet/readers/samples.h"

namespace cotenant::fleet {

// Adds the answer to a Prometheus range query for dcgm-exporter's DCGM_FI_DEV_GPU_UTIL (percent)
// and DCGM_FI_DEV_FB_USED (MiB). The bare list of series that promtool prints is read too.
void read_prometheus(const std::filesystem::path& path, const ReadOptions& options,
                     Samples& samples);

}  // namespace cotenant::fleet
