#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tdreduce/client.h"

namespace tdreduce {

struct ScriptedAnswer {
  grpc::Status status;
  std::vector<std::string> messages;  // Sent after the first message of the client.
  std::vector<std::pair<std::string, std::string>> headers;
  std::vector<std::pair<std::string, std::string>> trailers;
  bool reads_all = false;  // The status waits until the client has closed its side.
  bool never = false;      // Reads and sends nothing, until the client gives up.
};

// What a server saw of one call.
struct SeenCall {
  std::string method;
  std::string declared_bytes;  // Its header tdreduce-message-bytes.
  std::vector<size_t> message_bytes;
};

// A server on loopback that answers the n-th call, counted from 0, with `script(n)`.
class ScriptedServer : public grpc::CallbackGenericService {
 public:
  explicit ScriptedServer(std::function<ScriptedAnswer(int)> script) : script_(std::move(script)) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    builder.SetMaxReceiveMessageSize(-1);
    builder.RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
  }

  std::string address() const { return absl::StrCat("127.0.0.1:", port_); }
  Client Connect(const ClientOptions& options = {}) const {
    return Client::Create(address(), options).value();
  }
  std::vector<SeenCall> calls() const {
    const std::scoped_lock lock(mutex_);
    return calls_;
  }

 private:
  class Call : public grpc::ServerGenericBidiReactor {
   public:
    Call(ScriptedServer& server, size_t number, ScriptedAnswer answer)
        : server_(server), number_(number), answer_(std::move(answer)) {
      if (!answer_.headers.empty()) StartSendInitialMetadata();
      if (!answer_.never) StartRead(&buffer_);
    }
    void OnReadDone(bool ok) override {
      if (!ok) return Finish(answer_.status);
      {
        const std::scoped_lock lock(server_.mutex_);
        server_.calls_[number_].message_bytes.push_back(buffer_.Length());
      }
      OnWriteDone(true);
    }
    void OnWriteDone(bool ok) override {
      if (ok && sent_ < answer_.messages.size()) {
        const grpc::Slice slice(answer_.messages[sent_++]);
        buffer_ = grpc::ByteBuffer(&slice, 1);
        StartWrite(&buffer_);
      } else if (ok && answer_.reads_all) {
        StartRead(&buffer_);
      } else {
        Finish(answer_.status);
      }
    }
    void OnCancel() override {
      if (answer_.never) Finish(grpc::Status::CANCELLED);
    }
    void OnDone() override { delete this; }

   private:
    ScriptedServer& server_;
    const size_t number_;
    const ScriptedAnswer answer_;
    size_t sent_ = 0;
    grpc::ByteBuffer buffer_;
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    SeenCall seen{.method = context->method().substr(context->method().rfind('/') + 1)};
    for (const auto& [key, value] : context->client_metadata()) {
      if (key == "tdreduce-message-bytes") seen.declared_bytes.assign(value.begin(), value.end());
    }
    std::unique_lock lock(mutex_);
    const size_t number = calls_.size();
    calls_.push_back(std::move(seen));
    lock.unlock();
    ScriptedAnswer answer = script_(static_cast<int>(number));
    for (const auto& [key, value] : answer.headers) context->AddInitialMetadata(key, value);
    for (const auto& [key, value] : answer.trailers) context->AddTrailingMetadata(key, value);
    return new Call(*this, number, std::move(answer));
  }

  const std::function<ScriptedAnswer(int)> script_;
  mutable std::mutex mutex_;
  std::vector<SeenCall> calls_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace tdreduce
