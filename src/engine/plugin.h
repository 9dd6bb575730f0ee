#pragma once

#include <stddef.h>
#include <stdint.h>

// The C interface between the server and an engine plug-in. A plug-in may be built with another
// compiler, against libraries that the server never sees, so nothing of C++ crosses it.
extern "C" {

enum { COTENANT_ENGINE_VERSION = 1, COTENANT_ERROR_BYTES = 1024 };

enum cotenant_status {
  COTENANT_OK,
  COTENANT_REFUSED,  // The model file, or the inputs, are at fault.
  COTENANT_FAILED,
};

// Types and data are as in tensor/tensor.h. In a description there is no data, an axis of -1 has
// any length, and a rank of -1 is unknown.
struct cotenant_tensor {
  const char* name;
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  const void* data;
  size_t bytes;
  int32_t optional;
};

struct cotenant_tensors {
  const struct cotenant_tensor* items;
  size_t count;
};

// A function that fails writes its reason to `error`, which has COTENANT_ERROR_BYTES.
struct cotenant_engine {
  int32_t version;

  // Changes whenever timings might: the library's name and release.
  const char* identity;

  // A batch runs on its caller's thread, helped by one thread pinned to each of `helper_cores`.
  int32_t (*open)(const char* path, const int32_t* helper_cores, size_t helpers, void** session,
                  char* error);
  void (*close)(void* session);

  // Valid until close.
  struct cotenant_tensors (*inputs)(void* session);
  struct cotenant_tensors (*outputs)(void* session);

  // Computes the outputs so named, in that order. They are valid until `result` is released, even
  // after close. Several threads may run one session at once.
  int32_t (*run)(void* session, struct cotenant_tensors inputs, const char* const* output_names,
                 size_t output_count, struct cotenant_tensors* outputs, void** result, char* error);
  void (*release)(void* result);
};

// The one symbol that a plug-in exports. Null if the engine cannot be loaded.
const struct cotenant_engine* cotenant_engine_entry(char* error);
}
