#pragma once

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <string>
#include <vector>

#include "tdreduce/client.h"

namespace tdreduce {

// The real server on a free loopback port. The test fails unless it ends cleanly, and shows what a
// sanitizer reports in it.
class ServerProcess {
 public:
  explicit ServerProcess(std::vector<const char*> flags = {}) { Start(std::move(flags)); }
  ServerProcess(const ServerProcess&) = delete;
  ~ServerProcess() {
    if (id_ != 0) {
      EXPECT_EQ(End(SIGTERM), 0);
    }
  }

  std::string address() const { return address_.data(); }

  Client Connect() const {
    return Client::Create(address(), {.timeout = absl::Seconds(60)}).value();
  }

  void Signal(int signal) const { kill(id_, signal); }

  // Sends the signal, waits for the server to exit, and returns its wait status.
  int End(int signal) {
    Signal(signal);
    int status = -1;
    waitpid(std::exchange(id_, 0), &status, 0);
    return status;
  }

 private:
  void Start(std::vector<const char*> flags) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    flags.insert(flags.begin(), {SERVER_PATH, "--listen=127.0.0.1:0", "--metrics_listen=",
                                 "--device=cpu", "--shutdown_delay=0s", "--log_level=error"});
    flags.push_back(nullptr);
    ASSERT_EQ(posix_spawn(&id_, SERVER_PATH, &actions, nullptr, const_cast<char**>(flags.data()),
                          environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE* output = fdopen(ends[0], "r");
    const int fields = fscanf(output, "listening on %63s", address_.data());
    fclose(output);
    ASSERT_EQ(fields, 1);
  }

  pid_t id_ = 0;
  std::array<char, 64> address_{};
};

}  // namespace tdreduce
