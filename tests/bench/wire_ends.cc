// Both ends of a wire that does no work, for wire_rows.py. Any error ends the process.
//
//   tdreduce_wire_ends sink   Serves every method on loopback, and answers with the number of bytes
//                             that it received.
//   tdreduce_wire_ends load   Reads a request from stdin: a line with the number of messages, and
//                             for each a line with its size and then its bytes. Then it obeys lines
//                             of ADDRESS METHOD CALLS PAUSE_MICROSECONDS, and for each call writes
//                             a line of SECONDS SIZE and then the reply.
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <malloc.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace tdreduce::bench {
namespace {

using grpc::ByteBuffer;

void Require(bool condition, std::string_view otherwise) {
  if (condition) return;
  std::cerr << "tdreduce_wire_ends: " << otherwise << '\n';
  std::_Exit(1);
}

class SinkCall final : public grpc::ServerGenericBidiReactor {
 public:
  SinkCall() { StartRead(&message_); }

 private:
  void OnReadDone(bool ok) override {
    if (ok) {
      bytes_ += message_.Length();
      message_.Clear();
      StartRead(&message_);
      return;
    }
    const grpc::Slice count(std::to_string(bytes_));
    message_ = ByteBuffer(&count, 1);
    StartWriteAndFinish(&message_, {}, grpc::Status::OK);
  }

  void OnDone() override { delete this; }

  ByteBuffer message_;
  size_t bytes_ = 0;
};

class Sink final : public grpc::CallbackGenericService {
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    return new SinkCall;
  }
};

// With the server's settings for malloc, locks and HTTP/2, without which it would be no limit.
void ServeSink() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
  Sink sink;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.SetMaxReceiveMessageSize(-1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 256 << 10);
  builder.RegisterCallbackGenericService(&sink);
  const auto server = builder.BuildAndStart();
  Require(server != nullptr, "cannot listen");
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
}

std::vector<ByteBuffer> ReadRequest() {
  const auto read_number = [] {
    std::string line;
    std::getline(std::cin, line);
    return std::stoul(line);
  };
  std::vector<ByteBuffer> messages(read_number());
  for (ByteBuffer& message : messages) {
    const grpc::Slice bytes(read_number());
    std::cin.read(reinterpret_cast<char*>(const_cast<uint8_t*>(bytes.begin())),
                  static_cast<std::streamsize>(bytes.size()));
    message = ByteBuffer(&bytes, 1);
  }
  return messages;
}

// Unary for one message, and otherwise a stream.
ByteBuffer Call(grpc::GenericStub& stub, const std::string& method,
                const std::vector<ByteBuffer>& messages, grpc::CompletionQueue& queue) {
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  grpc::ClientContext context;
  grpc::Status status;
  ByteBuffer reply;
  if (messages.size() == 1) {
    const auto call = stub.PrepareUnaryCall(&context, method, messages[0], &queue);
    call->StartCall();
    call->Finish(&reply, &status, &queue);
    await();
  } else {
    const auto call = stub.PrepareCall(&context, method, &queue);
    call->StartCall(&queue);
    for (size_t i = 0; await() && i <= messages.size(); ++i) {
      i < messages.size() ? call->Write(messages[i], &queue) : call->WritesDone(&queue);
    }
    call->Read(&reply, &queue);
    await();
    call->Finish(&status, &queue);
    await();
  }
  Require(status.ok(), status.error_message());
  return reply;
}

void SendLoad() {
  const std::vector<ByteBuffer> messages = ReadRequest();
  std::map<std::string, std::shared_ptr<grpc::Channel>> channels;
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // As in the SDKs.
  grpc::CompletionQueue queue;
  std::string address;
  std::string method;
  for (int calls = 0, pause = 0; std::cin >> address >> method >> calls >> pause;) {
    auto& channel = channels[address];
    if (channel == nullptr) {
      channel = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
    }
    grpc::GenericStub stub(channel);
    // Held back until the end, since a reader that wakes would take a core from the calls.
    std::string report;
    for (int i = 0; i < calls; ++i) {
      std::this_thread::sleep_for(std::chrono::microseconds(pause));
      const auto start = std::chrono::steady_clock::now();
      const ByteBuffer reply = Call(stub, method, messages, queue);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      grpc::Slice bytes;
      Require(reply.DumpToSingleSlice(&bytes).ok(), "a call had no reply");
      report += std::to_string(elapsed.count()) + " " + std::to_string(bytes.size()) + "\n";
      report.append(bytes.begin(), bytes.end());
    }
    std::cout << report << std::flush;
  }
}

}  // namespace
}  // namespace tdreduce::bench

int main(int argc, char** argv) {
  const std::string_view role = argc == 2 ? argv[1] : "";
  tdreduce::bench::Require(role == "sink" || role == "load", "expected sink or load");
  role == "sink" ? tdreduce::bench::ServeSink() : tdreduce::bench::SendLoad();
}
