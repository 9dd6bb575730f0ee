#include "api/grpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <reflection.pb.h>

#include "api/grpc/parsing.h"
#include "api/grpc/status.h"

namespace cotenant::rpc {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using google::protobuf::FileDescriptorProto;
using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

constexpr const char* kServices[] = {"inference.GRPCInferenceService", "grpc.health.v1.Health",
                                     "grpc.reflection.v1.ServerReflection",
                                     "grpc.reflection.v1alpha.ServerReflection"};

// All that is compiled in, and this service under its older name.
class Descriptions : public DescriptorPool {
 public:
  Descriptions() : DescriptorPool(generated_pool()) {
    const FileDescriptor& newer = *Request::descriptor()->file();
    FileDescriptorProto older;
    older.set_name("reflection_v1alpha.proto");
    older.set_package("grpc.reflection.v1alpha");
    older.set_syntax("proto3");
    older.add_dependency(newer.name());
    newer.service(0)->CopyTo(older.add_service());
    BuildFile(older);
  }
};

void add_with_imports(const FileDescriptor& file, Response& response) {
  FileDescriptorProto described;
  file.CopyTo(&described);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(
      described.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) add_with_imports(*file.dependency(i), response);
}

// Returns whether what was asked for exists. No message here has extensions.
bool answer(const Request& request, Response& response) {
  static const Descriptions kPool;
  const FileDescriptor* file = nullptr;
  if (request.has_list_services()) {
    for (const char* name : kServices) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
    return true;
  }
  if (request.has_all_extension_numbers_of_type()) {
    const std::string& type = request.all_extension_numbers_of_type();
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);
    return kPool.FindMessageTypeByName(type) != nullptr;
  }
  if (request.has_file_by_filename()) file = kPool.FindFileByName(request.file_by_filename());
  if (request.has_file_containing_symbol()) {
    file = kPool.FindFileContainingSymbol(request.file_containing_symbol());
  }
  if (file != nullptr) add_with_imports(*file, response);
  return file != nullptr;
}

}  // namespace

std::string reflect(std::string_view request) {
  Response response;
  *response.mutable_original_request() = parsed<Request>(request);
  response.set_valid_host(response.original_request().host());
  if (!answer(response.original_request(), response)) {
    response.mutable_error_response()->set_error_code(static_cast<int>(StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("there is no such file or symbol");
  }
  return response.SerializeAsString();
}

}  // namespace cotenant::rpc
