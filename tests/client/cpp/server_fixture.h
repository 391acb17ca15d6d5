#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>

#include "tdreduce/client.h"

namespace tdreduce {

template <class T>
std::vector<T> Copy(const Value& value, const KeyPath& path = {}) {
  const std::span<const T> elements = Elements<T>(value, path).value();
  return {elements.begin(), elements.end()};
}

// Gives each test a server of its own, and a client of it.
class ServerFixture : public ::testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const char* arguments[] = {SERVER_PATH, "--listen=127.0.0.1:0",
                               "--metrics_listen=", "--device=cpu", nullptr};
    ASSERT_EQ(posix_spawn(&server_, SERVER_PATH, &actions, nullptr, const_cast<char**>(arguments),
                          environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    FILE* output = fdopen(ends[0], "r");
    std::array<char, 64> address{};
    const int fields = fscanf(output, "listening on %63s", address.data());
    fclose(output);
    ASSERT_EQ(fields, 1);
    client_ = Client::Create(address.data(), {.timeout = absl::Seconds(60)}).value();
  }

  void TearDown() override {
    client_.reset();
    if (server_ == 0) return;
    kill(server_, SIGTERM);
    int status = -1;
    waitpid(server_, &status, 0);
    EXPECT_EQ(status, 0);
  }

  std::optional<Client> client_;
  pid_t server_ = 0;
};

}  // namespace tdreduce
