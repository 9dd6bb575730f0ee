#pragma once

#include <stddef.h>
#include <stdint.h>

// The C interface between a worker and an engine plug-in. A plug-in may be built with another
// compiler, against libraries that the worker never sees, so nothing of C++ crosses it.
extern "C" {

enum { COTENANT_ENGINE_VERSION = 8, COTENANT_ERROR_BYTES = 1024, COTENANT_NO_GPU = -1 };

enum cotenant_status {
  COTENANT_OK,
  COTENANT_REFUSED,  // The model file, or the inputs, are at fault.
  COTENANT_FAILED,
  COTENANT_CANCELLED,      // The run's token was tripped, and the session is still sound.
  COTENANT_OUT_OF_MEMORY,  // On the host or on the GPU.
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
  // Whether `data` is in the GPU's memory. In an input's description, whether it is wanted there.
  int32_t on_gpu;
};

struct cotenant_tensors {
  const struct cotenant_tensor* items;
  size_t count;
};

struct cotenant_setting {
  const char* name;
  const char* value;
};

struct cotenant_settings {
  const struct cotenant_setting* items;
  size_t count;
};

// Each element of `input` picks a row of a table of weights, and must be from `least` to `most`. A
// request that has an input named `table` brings a table of its own. That name may be empty.
struct cotenant_index_range {
  const char* input;
  int64_t least;
  int64_t most;
  const char* table;
};

struct cotenant_index_ranges {
  const struct cotenant_index_range* items;
  size_t count;
};

// Whether rows that are joined along the first axis each get the answer that they get alone.
struct cotenant_proof {
  // The inputs that requests give, the outputs that they get, and the one number of rows that the
  // file takes, or 0.
  struct cotenant_tensors inputs;
  struct cotenant_tensors outputs;
  int32_t fixed_rows;

  // The engine fills these in. `symbols` has room for each axis of each input, in order. The proof
  // assumes that free axes with one symbol are of one length.
  uint64_t* symbols;
  char obstacle[COTENANT_ERROR_BYTES];  // Empty if the proof holds.
  int32_t rows_interact;  // The obstacle is known to mix rows, and is not merely unknown.
};

// A request that its model sees as such, and not as rows of a joined batch.
struct cotenant_request {
  struct cotenant_tensors inputs;
  const char* const* output_names;
  size_t output_count;
  const char* id;
  const char* parameters;  // A JSON object.
};

struct cotenant_response {
  int32_t code;  // gRPC's status code, so 0 for success.
  const char* error;
  struct cotenant_tensors outputs;
  const char* parameters;  // A JSON object.
};

// What a running model asks of another model of its server.
struct cotenant_call {
  const char* model;
  int64_t version;  // Below 0 for the newest.
  int64_t timeout_us;
  int32_t asks_readiness;  // Non-zero if nothing is to run, and success means that it is ready.
  struct cotenant_request request;
};

// `call` makes the calls at once, and returns a response to each, valid until it is next called or
// the run returns. Only the thread of the run may call it.
struct cotenant_caller {
  void* context;
  const struct cotenant_response* (*call)(void* context, const struct cotenant_call* calls,
                                          size_t count);
};

enum cotenant_log_level { COTENANT_INFO, COTENANT_WARNING, COTENANT_ERROR };

// What a worker does for an engine whose models run in processes of their own.
struct cotenant_host {
  void (*log)(int32_t level, const char* line);

  // On the thread of a run: says that the main thread of that process does the work, so that its
  // processor time and its waits for a core count as the run's.
  void (*delegate)(int32_t process);

  // On the thread of a run: the priority level that the model has on its slice, as in
  // policy/priority_levels.h. It is -1 if this run does not tell.
  int32_t (*level)(void);

  // Says that such a process is lost, in words such as "died of SIGSEGV". If the worker is the
  // model's own, that is its end, and this never returns.
  void (*report_death)(const char* how);
};

// What to open, and where. The pointers are valid during `open`; the stream and the functions,
// until `close` has returned and every result is released.
struct cotenant_opening {
  const char* path;  // Its content never changes. Its name says nothing of its format.

  // For files that do not say what they take and give: what the model's configuration says, with
  // any batch axis as -1, and its first sample request. A type of 0 is not stated. Any may be
  // empty.
  struct cotenant_tensors declared_inputs;
  struct cotenant_tensors declared_outputs;
  struct cotenant_tensors sampled_inputs;

  // On a CPU a batch runs on its caller's thread, helped by one thread pinned to each of these.
  // If they are negative, the threads are not pinned.
  const int32_t* helper_cores;
  size_t helpers;

  // A CUDA ordinal, or COTENANT_NO_GPU. The GPU's primary context is current in every call, and the
  // stream (a CUstream, which is a cudaStream_t) alone confines work to its slice. So all work must
  // go on this stream, and a run must never wait for the whole device.
  int32_t gpu;
  void* stream;

  // `open` may be called at a low priority, which a thread inherits and cannot leave. A thread that
  // is started here has the normal one. Each must be joined. Null if no thread can be started.
  void* (*start_thread)(void (*work)(void*), void* argument);
  void (*join_thread)(void* thread);

  // Non-zero if other sessions of the file will run on the CPU beside this one, so that it is worth
  // some trouble to keep one copy of the weights. Those sessions have the same number. One with
  // another belongs to another load, though its path may be the same.
  int32_t shares_weights;

  // Memory for tensors on the host, aligned to 64 bytes; null if there is none. Large blocks are
  // reused from run to run, and returned to the system once idle, so an engine should keep no cache
  // of its own. These are the same in every opening, and valid as long as the process lives.
  void* (*allocate)(size_t bytes);
  void (*deallocate)(void* data);

  // The model's `engine_options`. The engine's manifest lists each name and value that is here.
  struct cotenant_settings options;

  // The paths of the model's other files, each under the name of its role:
  //   external_data     the file of every external tensor, whose location is "weights"
  //   operator_library  a shared library of custom operators; there may be several
  struct cotenant_settings files;

  // Non-zero if `index_ranges` and `prove_rows` will not be asked, and an earlier session of the
  // file has shown that `runs_need_analysis` is 0. The engine then need not analyse the file.
  int32_t skips_analysis;

  // The type, FP16 or BF16, to compute in where the file has FP32, or 0 for as it was saved. Inputs
  // and outputs keep the file's types.
  int32_t precision;

  // Non-zero to keep images and the weights of convolutions in NHWC order inside the model.
  int32_t channels_last;

  // What `path` is a copy of, to name in messages.
  const char* source;

  // Where an engine may keep what it has compiled, in a folder of its own. It may not exist yet.
  const char* cache_folder;

  // While `open` compiles the model it calls this at least once a second, so that no time limit
  // ends it. A note that is not null is logged.
  void (*report_compiling)(const char* note);

  // For a model that is code: what it is told of itself. See ModelFile::context.
  struct cotenant_settings context;

  // The rest are for such models too. On a GPU they get no stream, and the worker has no context.
  // If their slice is a part of what it may use, the setting `gpu_percent` above says how large.
  const struct cotenant_host* host;  // Valid as long as the process lives.
  int32_t first_core;                // The one beside `helper_cores`. Negative for any.
  uint64_t model_id;                 // As ModelFile::id.
  size_t planned_streams;            // As in SessionOptions.
};

// A function that fails writes its reason to `error`, which has COTENANT_ERROR_BYTES.
struct cotenant_engine {
  int32_t version;

  // Changes whenever timings might: the library's name and release.
  const char* identity;

  // COTENANT_OK if sessions can be opened on a GPU. It may initialise CUDA.
  int32_t (*check_gpu)(char* error);

  int32_t (*open)(const struct cotenant_opening* opening, void** session, char* error);
  void (*close)(void* session);

  // Valid until close.
  struct cotenant_tensors (*inputs)(void* session);
  struct cotenant_tensors (*outputs)(void* session);

  // The inputs, with shapes that the file is known to run on. Empty, or a null pointer, for none.
  struct cotenant_tensors (*examples)(void* session);

  // Above 0, every input's first axis is one batch, of at most so many rows. The pointer may be
  // null, for 0.
  int32_t (*most_rows)(void* session);

  // Non-zero if the session is slow whenever a run's shapes differ from the last run's. Each padded
  // batch size then gets a session of its own. The pointer may be null, for never.
  int32_t (*keeps_one_shape)(void* session);

  // Computes the outputs so named, in that order. They are valid until `result` is released, even
  // after close. Several threads may run one session at once on a CPU, but on a GPU always the same
  // one.
  //
  // On a GPU the caller makes the copies, and waits. Inputs that are wanted there have been queued
  // on the stream, and stay valid until `result` is released. `run` need only queue its work. Each
  // output is contiguous, and says where it is; BYTES are never on the GPU.
  //
  // `token` is null, or from `create_token`.
  int32_t (*run)(void* session, struct cotenant_tensors inputs, const char* const* output_names,
                 size_t output_count, void* token, struct cotenant_tensors* outputs, void** result,
                 char* error);
  void (*release)(void* result);

  // On a GPU, between these two calls the caller captures one `run` as a CUDA graph. It keeps that
  // result, and replays the graph on the stream in place of runs with those shapes. So until close,
  // the memory of that run may serve only other captured runs of the session. COTENANT_REFUSED
  // says that a replay would not do, and is not followed by `end_capture`. Both may be null.
  int32_t (*begin_capture)(void* session, char* error);
  void (*end_capture)(void* session);

  // The names of the outputs that are not tensors of our types, and so are not among `outputs`.
  // Valid until close. The pointer may be null, for none.
  struct cotenant_tensors (*dropped_outputs)(void* session);

  // Valid until close. The pointer may be null, for none.
  struct cotenant_index_ranges (*index_ranges)(void* session);

  // A token serves one run. Any thread may trip it, before or during that run, which then returns
  // COTENANT_CANCELLED at its next chance, or else finishes as usual. `trip_token` does not block.
  // All three may be null, for an engine that cannot stop a run.
  void* (*create_token)(void);
  void (*trip_token)(void* token);
  void (*destroy_token)(void* token);

  // The GPU memory that the session's allocator has taken from the driver, and a request to return
  // what it does not use. Both are called on the thread that runs the session, between runs. The
  // allocator may serve other sessions too. Both may be null.
  size_t (*gpu_bytes)(void* session);
  void (*release_gpu_cache)(void* session);

  // A proof that fails is still COTENANT_OK. Null if the engine's files never show this.
  int32_t (*prove_rows)(void* session, struct cotenant_proof* proof, char* error);

  // Non-zero if `run` checks its inputs against the file's analysis. The pointer may be null, for
  // 0.
  int32_t (*runs_need_analysis)(void* session);

  // Non-zero if a run that is being captured may call cudaMalloc and its like, and never frees what
  // the graph uses. Otherwise such a call fails the capture.
  int32_t allocates_in_capture;

  // As `run`, with a response to each request, of which any may be an error. Tensors are on the
  // host. `caller` may be null. The pointer is null unless the manifest has `runs_code`.
  int32_t (*run_each)(void* session, const struct cotenant_request* requests, size_t count,
                      const struct cotenant_caller* caller, void* token,
                      const struct cotenant_response** responses, void** result, char* error);

  // The context's `model_config` as the model completed it, valid until close. The pointer may be
  // null.
  const char* (*completed_config)(void* session);
};

// The one symbol that a plug-in exports. Null if the engine cannot be loaded.
const struct cotenant_engine* cotenant_engine_entry(char* error);
}
