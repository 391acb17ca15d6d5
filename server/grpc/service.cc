// The only file that uses grpc::internal.
#include "server/grpc/service.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/server_callback.h>

#if __has_include(<grpcpp/impl/server_callback_handlers.h>)
#include <grpcpp/impl/server_callback_handlers.h>
#else
#include <grpcpp/impl/codegen/server_callback_handlers.h>
#endif

#include <deque>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/grpc/admitted_call.h"
#include "server/handlers/methods.h"

namespace tdreduce::server {
namespace {

using grpc::ByteBuffer;

// Written by hand rather than generated, to take raw bytes and still be listed by reflection.
// Every method is served as a stream both ways, which looks the same on the wire, because a unary
// handler would start only once its payload had been buffered.
class Service final : public grpc::Service {
 public:
  Service(const Runtime& runtime, std::vector<Method> methods) : methods_(std::move(methods)) {
    for (const Method& method : methods_) {
      Add(method.name, [&runtime, &method](grpc::CallbackServerContext* context) {
        return AdmittedCall::Start(runtime, method, *context);
      });
    }
  }

 private:
  void Add(const std::string& name,
           std::function<RawReactor*(grpc::CallbackServerContext*)> start) {
    namespace internal = grpc::internal;
    const std::string& path = paths_.emplace_back(absl::StrCat("/", kServiceName, "/", name));
    AddMethod(
        new internal::RpcServiceMethod(path.c_str(), internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(
        static_cast<int>(paths_.size()) - 1,
        new internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>(std::move(start)));
  }

  const std::vector<Method> methods_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const Runtime& runtime, std::vector<Method> methods) {
  return std::make_unique<Service>(runtime, std::move(methods));
}

}  // namespace tdreduce::server
