#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tdreduce/client.h"

namespace tdreduce::cli {

enum class Command : uint8_t { kPrintText, kReduce, kDescribe, kInfo };

struct InputArguments {
  std::string file;  // Empty or "-" for standard input.
  std::optional<int> batch_dims;
  std::vector<std::string> select;
  std::vector<std::string> exclude;
};

struct ConnectionArguments {
  std::string server = "127.0.0.1:50051";
  ClientOptions options;  // But for what the files below hold.
  bool tls = false;
  std::string tls_ca_file;
  std::string tls_cert_file;
  std::string tls_key_file;
  std::string token_file;
};

struct Arguments {
  Command command = Command::kPrintText;
  std::string text;  // The help or the version.
  InputArguments input;
  ConnectionArguments connection;
  std::vector<Reduction> reductions;  // Of kReduce and kDescribe.
  CallOptions call;
  bool json = false;
  std::string output_file;
};

// Also reads the environment, but no files.
absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv);

}  // namespace tdreduce::cli
