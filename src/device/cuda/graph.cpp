#include "device/cuda/graph.h"

#include <algorithm>
#include <vector>

#include "device/cuda/driver.h"

namespace cotenant {
namespace {

bool is_on_gpu(CUmemorytype type, CUdeviceptr address) {
  if (type == CU_MEMORYTYPE_UNIFIED) {
    // It fails for memory that CUDA knows nothing of.
    driver().cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
  }
  return type == CU_MEMORYTYPE_DEVICE;
}

bool stays_on_gpu(CUgraphNode node) {
  CUgraphNodeType type{};
  check_cuda(driver().cuGraphNodeGetType(node, &type), "cuGraphNodeGetType");
  if (type != CU_GRAPH_NODE_TYPE_MEMCPY) return type != CU_GRAPH_NODE_TYPE_HOST;
  CUDA_MEMCPY3D copy{.srcMemoryType = CU_MEMORYTYPE_HOST, .dstMemoryType = CU_MEMORYTYPE_HOST};
  check_cuda(driver().cuGraphMemcpyNodeGetParams(node, &copy), "cuGraphMemcpyNodeGetParams");
  return is_on_gpu(copy.srcMemoryType, copy.srcDevice) &&
         is_on_gpu(copy.dstMemoryType, copy.dstDevice);
}

std::vector<CUgraphNode> nodes_of(CUgraph graph) {
  size_t count = 0;
  check_cuda(driver().cuGraphGetNodes(graph, nullptr, &count), "cuGraphGetNodes");
  std::vector<CUgraphNode> nodes(count);
  if (count > 0)
    check_cuda(driver().cuGraphGetNodes(graph, nodes.data(), &count), "cuGraphGetNodes");
  return nodes;
}

std::shared_ptr<CUgraph_st> capture(const GpuStream& stream,
                                    const std::function<void()>& queue_work) {
  // In the global mode, other slices' threads could not so much as ask whether their work is done.
  stream.gpu().check(
      driver().cuStreamBeginCapture(stream.handle(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
      "cuStreamBeginCapture");
  std::exception_ptr failure;
  try {
    queue_work();
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult result = driver().cuStreamEndCapture(stream.handle(), &graph);
  std::shared_ptr<CUgraph_st> owned;
  if (result == CUDA_SUCCESS) owned.reset(graph, driver().cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  stream.gpu().check(result, "cuStreamEndCapture");
  return owned;
}

}  // namespace

Graph::Graph(const GpuStream& stream, const std::function<void()>& queue_work) : stream_(stream) {
  const std::shared_ptr<CUgraph_st> graph = capture(stream, queue_work);
  if (!std::ranges::all_of(nodes_of(graph.get()), stays_on_gpu)) {
    throw std::runtime_error("it copies to or from the host");
  }
  CUgraphExec executable = nullptr;
  stream.gpu().check(driver().cuGraphInstantiateWithFlags(&executable, graph.get(), 0),
                     "cuGraphInstantiateWithFlags");
  executable_.reset(executable, driver().cuGraphExecDestroy);
}

void Graph::launch() const {
  stream_.gpu().check(driver().cuGraphLaunch(executable_.get(), stream_.handle()), "cuGraphLaunch");
}

}  // namespace cotenant
