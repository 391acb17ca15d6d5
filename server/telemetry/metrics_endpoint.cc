#include "server/telemetry/metrics_endpoint.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <mutex>
#include <utility>

#include "engine/support/status.h"
#include "server/telemetry/log.h"

namespace tdreduce::server {
namespace {

constexpr int kMaxHttpRequestBytes = 16 << 10;
// Longer than the usual intervals between scrapes, so that Prometheus keeps its connection.
constexpr int kHttpIdleSeconds = 90;

event_base* NewEventLoop() {
  static std::once_flag once;
  std::call_once(once, [] {
    evthread_use_pthreads();  // Another thread ends the loop.
    event_set_log_callback([](int /*severity*/, const char* text) {
      Log(Level::kWarning, text, {{"source", "libevent"}});
    });
  });
  return event_base_new();
}

// Accepting fails when the process is out of files, and the loop would try again at once.
void PauseAfterFailedAccept(evconnlistener* /*listener*/, void* /*http*/) {
  Log(Level::kWarning, "cannot accept a connection for /metrics",
      {{"error", std::strerror(errno)}});
  std::this_thread::sleep_for(std::chrono::seconds(1));
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(std::function<std::string()> page)
    : page_(std::move(page)),
      loop_(NewEventLoop(), event_base_free),
      http_(evhttp_new(loop_.get()), evhttp_free) {
  evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET);
  evhttp_set_max_headers_size(http_.get(), kMaxHttpRequestBytes);
  evhttp_set_max_body_size(http_.get(), kMaxHttpRequestBytes);
  evhttp_set_timeout(http_.get(), kHttpIdleSeconds);
  const auto answer = [](evhttp_request* request, void* self) {
    static_cast<const MetricsEndpoint*>(self)->Answer(request);
  };
  evhttp_set_cb(http_.get(), "/metrics", answer, this);
}

MetricsEndpoint::~MetricsEndpoint() { event_base_loopexit(loop_.get(), nullptr); }

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(
    const HostPort& address, std::function<std::string()> page) {
  std::unique_ptr<MetricsEndpoint> endpoint(new MetricsEndpoint(std::move(page)));
  TDREDUCE_RETURN_IF_ERROR(endpoint->Listen(address));
  endpoint->thread_ = std::jthread(event_base_dispatch, endpoint->loop_.get());
  return endpoint;
}

absl::Status MetricsEndpoint::Listen(const HostPort& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // A name with addresses of both kinds, such as localhost, stands for the IPv4 one.
  const addrinfo* chosen = found;
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr) chosen = chosen->ai_next;

  evconnlistener* const listener =
      evconnlistener_new_bind(loop_.get(), nullptr, nullptr,
                              LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
                              SOMAXCONN, chosen->ai_addr, static_cast<int>(chosen->ai_addrlen));
  if (listener == nullptr) {
    // On a kernel that was started without IPv6, every interface means those of IPv4.
    if (errno == EAFNOSUPPORT && address.host == "::") return Listen({"0.0.0.0", address.port});
    return absl::UnavailableError(std::strerror(errno));
  }
  evhttp_bind_listener(http_.get(), listener);
  evconnlistener_set_error_cb(listener, PauseAfterFailedAccept);

  sockaddr_in6 bound{};  // An IPv4 address has its port in the same place.
  socklen_t size = sizeof(bound);
  getsockname(evconnlistener_get_fd(listener), reinterpret_cast<sockaddr*>(&bound), &size);
  port_ = ntohs(bound.sin6_port);
  return absl::OkStatus();
}

void MetricsEndpoint::Answer(evhttp_request* request) const {
  const std::string page = page_();
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  evbuffer_add(evhttp_request_get_output_buffer(request), page.data(), page.size());
  evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
}

}  // namespace tdreduce::server
