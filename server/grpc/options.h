#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "engine/cpu/runtime/workers.h"
#include "server/admission/memory_plan.h"

namespace tdreduce::server {

// Paths of files; empty turns the feature off.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  // How often all of them are read again.
  std::chrono::seconds reload_interval{10};
};

// The flags in main.cc describe these.
struct ServerOptions {
  std::string listen = "127.0.0.1:50051";
  std::string health_listen;
  std::string metrics_listen;
  MemoryPlan memory;
  SecurityOptions security;
  // Whether health depends on the GPU, as under --device=cuda.
  bool needs_gpu = false;
  bool adaptive_window = false;
  double max_work = 1e13;
  std::chrono::milliseconds queue_timeout = std::chrono::minutes(5);
  std::chrono::milliseconds transfer_timeout = std::chrono::seconds(120);
  std::chrono::milliseconds max_connection_age = std::chrono::minutes(5);
  std::string data_root = {};
  int64_t max_temporary_bytes = 1024 * kMiB;
  // The CPU backend's, which also copy from the page cache. Required with a data root.
  std::shared_ptr<cpu::Workers> compute_threads = nullptr;
};

}  // namespace tdreduce::server
