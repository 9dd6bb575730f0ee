#pragma once

#include "server/model_calls.h"
#include "server/runtime.h"

namespace cotenant {

// Runs a stream's batches one at a time on the calling thread, until the runtime ends that.
void serve_stream(Runtime& runtime, const DeviceConfig& device, const StreamId& stream,
                  const FindModel& find);

// Runs the batch on the calling thread, if that takes only a moment. Otherwise serve_overruns()
// sees it to its end.
void run_directly(Runtime& runtime, DirectRun& direct);

// Finishes the direct runs that were slow or failed, until the runtime stops.
void serve_overruns(Runtime& runtime);

}  // namespace cotenant
