// Where the SDK lets a token and a call go. A client connects only when it is called, and these
// tests never call one whose address is not that of their own server.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "tdreduce/client.h"
#include "tests/client/cpp/server_process.h"

namespace tdreduce {
namespace {

constexpr char kOptIn[] = "TDREDUCE_ALLOW_INSECURE_TOKEN";
constexpr char kSecret[] = "open-sesame";
constexpr char kRemote[] = "tdreduce.invalid:50051";

// Sets an environment variable, or with null unsets it, for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    Set(value);
  }
  ~ScopedVariable() { Set(before_ ? before_->c_str() : nullptr); }

 private:
  void Set(const char* value) { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> before_;
};

TEST(Privacy, ATokenGoesInClearTextToThisMachine) {
  const ScopedVariable unset(kOptIn, nullptr);
  for (const char* address :
       {"127.0.0.1:1", "127.8.9.10:1", "localhost:1", "LocalHost:1", "[::1]:1",
        "[0:0:0:0:0:0:0:1]:1", "[::ffff:127.0.0.1]:1", "0.0.0.0:1", "[::]:1", "dns:///localhost:1",
        "dns:127.0.0.1:1", "ipv4:127.0.0.1:1,127.0.0.2:1", "ipv6:[::1]:1", "unix:socket",
        "unix:///run/socket", "unix-abstract:name", "localhost", "127.0.0.1", "[::1]"}) {
    EXPECT_EQ(Client::Create(address, {.token = kSecret}).status(), absl::OkStatus()) << address;
  }
}

TEST(Privacy, ATokenGoesInClearTextNowhereElse) {
  const ScopedVariable unset(kOptIn, nullptr);
  for (const char* address :
       {kRemote, "tdreduce.invalid", "192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.1]:1",
        "[2001:db8::7f00:1]:1", "127.0.0.1.invalid:1", "localhost.invalid:1", "unix.invalid:1",
        "dns:///tdreduce.invalid:1", "dns://192.0.2.1/localhost:1", "ipv4:127.0.0.1:1,192.0.2.1:1",
        "ipv4:192.0.2.1:1,127.0.0.1:1", "ipv6:[::1]:1%2C[2001:db8::1]:1", "xds:///localhost:1"}) {
    const absl::Status status = Client::Create(address, {.token = kSecret}).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << address;
    EXPECT_THAT(std::string(status.message()),
                testing::AllOf(testing::HasSubstr(address), testing::HasSubstr(kOptIn),
                               testing::Not(testing::HasSubstr(kSecret))));
  }
}

TEST(Privacy, TlsOrOptingInLetsATokenLeave) {
  const ScopedVariable unset(kOptIn, nullptr);
  EXPECT_TRUE(Client::Create(kRemote).ok());
  EXPECT_TRUE(Client::Create(kRemote, {.tls = TlsOptions{}, .token = kSecret}).ok());
  EXPECT_TRUE(Client::Create(kRemote, {.token = kSecret, .allow_insecure_token = true}).ok());
  for (const std::string value : {"1", "0", "", "false"}) {
    const ScopedVariable set(kOptIn, value.c_str());
    EXPECT_EQ(Client::Create(kRemote, {.token = kSecret}).ok(), value == "1") << value;
  }
}

TEST(Privacy, LoopbackIsNeverProxied) {
  const ServerProcess server;
  const ServerProcess no_proxy_at_all;  // Named as the proxy, so that a proxied call would fail.
  const std::string proxy = "http://" + no_proxy_at_all.address();
  const ScopedVariable no_proxy("no_proxy", nullptr);
  const ScopedVariable no_grpc_proxy("no_grpc_proxy", nullptr);
  for (const char* variable : {"http_proxy", "https_proxy", "grpc_proxy"}) {
    const ScopedVariable set(variable, proxy.c_str());
    EXPECT_EQ(server.Connect().GetCapabilities().status(), absl::OkStatus()) << variable;
  }
}

}  // namespace
}  // namespace tdreduce
