#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "proto/address.h"

struct event_base;
struct evhttp;
struct evhttp_request;

namespace tdreduce::server {

// Serves /metrics over HTTP, on a thread of its own, until it is destroyed. prometheus-cpp has such
// a server too, but Debian builds it without IPv6.
class MetricsEndpoint {
 public:
  // The host :: stands for every interface of both IPv4 and IPv6, as it does in gRPC.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const HostPort& address,
                                                                std::function<std::string()> page);
  ~MetricsEndpoint();

  int port() const { return port_; }

 private:
  explicit MetricsEndpoint(std::function<std::string()> page);

  absl::Status Listen(const HostPort& address);
  void Answer(evhttp_request* request) const;

  const std::function<std::string()> page_;
  const std::unique_ptr<event_base, void (*)(event_base*)> loop_;
  const std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  int port_ = 0;
  std::jthread thread_;
};

}  // namespace tdreduce::server
