// The harness is worth only the faults that it exposes. Each test here commits one on purpose.
#include "tests/cuda_host/harness/harness.h"

#include <cuda_pipeline.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <numeric>
#include <vector>

#include "engine/cuda/kernels/block.cuh"

namespace cuda_host {
namespace {

using tdreduce::gpu::shared_memory;
using tdreduce::gpu::ThreadIndex;
using testing::HasSubstr;

constexpr int kThreads = 64;
constexpr size_t kBytes = kThreads * sizeof(int);

class HarnessTest : public testing::Test {
 protected:
  void SetUp() override {
    Reset();
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaMalloc(&device_, kBytes), cudaSuccess);
    ASSERT_EQ(cudaMallocHost(&host_, kBytes), cudaSuccess);
    std::iota(host(), host() + kThreads, 1);
  }

  void TearDown() override {
    cudaFree(device_);
    cudaFreeHost(host_);
    cudaStreamDestroy(stream_);
    EXPECT_EQ(ReadCounters().live_resources, 0);
  }

  int* host() const { return reinterpret_cast<int*>(host_); }
  int* device() const { return reinterpret_cast<int*>(device_); }
  static int* shared() { return reinterpret_cast<int*>(shared_memory); }

  // Uploads 1 to 64, runs one block, and downloads.
  cudaError_t Run(const std::function<void()>& kernel, Order order = Order::kForward) {
    Reset({.order = order});
    std::iota(host(), host() + kThreads, 1);
    cudaMemcpyAsync(device_, host_, kBytes, cudaMemcpyHostToDevice, stream_);
    EnqueueKernel({1, kThreads, kBytes, stream_}, kernel);
    cudaMemcpyAsync(host_, device_, kBytes, cudaMemcpyDeviceToHost, stream_);
    return cudaStreamSynchronize(stream_);
  }

  // Runs one block with its loads and stores checked.
  cudaError_t Launch(void (*kernel)(const int*), const int* data) {
    Reset();
    const cudaLaunchConfig_t config = {1, kThreads, kBytes, stream_};
    cudaLaunchKernelEx(&config, kernel, data);
    return cudaStreamSynchronize(stream_);
  }

  // Whether each thread sees what its neighbour `step` away wrote to shared memory.
  bool PassesToNeighbour(int step, bool barrier, Order order) {
    const auto kernel = [&] {
      shared()[ThreadIndex()] = device()[ThreadIndex()];
      if (barrier) __syncthreads();
      const int neighbour = ThreadIndex() + step;
      if (neighbour >= 0 && neighbour < kThreads) device()[ThreadIndex()] = shared()[neighbour];
    };
    return Run(kernel, order) == cudaSuccess && host()[10] == 11 + step;
  }

  cudaStream_t stream_ = nullptr;
  std::byte* device_ = nullptr;
  std::byte* host_ = nullptr;
};

TEST_F(HarnessTest, AMissingBarrierShowsInOneOrderOrTheOther) {
  for (const Order order : {Order::kForward, Order::kReverse}) {
    EXPECT_TRUE(PassesToNeighbour(1, true, order));
    EXPECT_TRUE(PassesToNeighbour(-1, true, order));
  }
  EXPECT_FALSE(PassesToNeighbour(1, false, Order::kForward));
  EXPECT_FALSE(PassesToNeighbour(-1, false, Order::kReverse));
}

TEST_F(HarnessTest, ABarrierThatSomeThreadsSkipIsAFault) {
  const auto kernel = [] {
    if (ThreadIndex() < 32) __syncthreads();
  };
  EXPECT_EQ(Run(kernel), cudaErrorLaunchFailure);
  EXPECT_THAT(Violation(), HasSubstr("barrier"));
}

TEST_F(HarnessTest, DifferentBarriersInTheArmsOfABranchAreAFault) {
  const auto kernel = [] {
    if (ThreadIndex() < 32) {  // NOLINT(bugprone-branch-clone)
      __syncthreads();
    } else {
      __syncthreads();
    }
  };
  EXPECT_EQ(Run(kernel), cudaErrorLaunchFailure);
  EXPECT_THAT(Violation(), HasSubstr("different barriers"));
}

TEST_F(HarnessTest, AKernelMayReadOnlyItsArraysAndItsSharedMemory) {
#ifndef CUDA_HOST_CHECKS_ACCESSES
  GTEST_SKIP() << "only a GCC build without sanitizers checks each access";
#endif
  const auto read = [](const int* data) {
    __syncthreads();
    shared()[ThreadIndex()] = data[ThreadIndex()];
  };
  EXPECT_EQ(Launch(read, device()), cudaSuccess);
  const std::vector<int> pageable(kThreads);
  for (const int* data : {pageable.data(), static_cast<const int*>(host())}) {
    EXPECT_EQ(Launch(read, data), cudaErrorIllegalAddress);
    EXPECT_THAT(Violation(), HasSubstr("outside device memory"));
  }
  EXPECT_EQ(Launch(read, shared() + 1), cudaErrorIllegalAddress);
  EXPECT_THAT(Violation(), HasSubstr("outside its shared memory"));

  MarkUnused(device_);
  MarkArray(device_, kBytes - 1);
  EXPECT_EQ(Launch(read, device()), cudaErrorIllegalAddress);
  EXPECT_THAT(Violation(), HasSubstr("outside its arrays"));
  MarkArray(device_ + kBytes - 1, 1);
  EXPECT_EQ(Launch(read, device()), cudaSuccess);
}

TEST_F(HarnessTest, MemoryThatIsMarkedUnusedIsPoisonAgain) {
  ASSERT_EQ(Run([] {}), cudaSuccess);
  MarkUnused(device_);
  EXPECT_EQ(device()[kThreads - 1], 0x7B7B7B7B);
}

TEST_F(HarnessTest, AMissingBoundsCheckIsAFault) {
  const auto past_device = [&] { device()[ThreadIndex() + 1] = 0; };
  const auto past_shared = [] { shared()[ThreadIndex() + 1] = 0; };
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(Run(past_device), "AddressSanitizer");
  EXPECT_DEATH(Run(past_shared), "AddressSanitizer");
#else
  EXPECT_EQ(Run(past_shared), cudaErrorIllegalAddress);
  EXPECT_THAT(Violation(), HasSubstr("outside its shared memory"));
  EXPECT_EQ(Run(past_device), cudaErrorIllegalAddress);
  EXPECT_THAT(Violation(), HasSubstr("outside device memory"));
#endif
}

TEST_F(HarnessTest, VectorLoadsMustBeAlignedAndInBounds) {
  const auto load = [&](size_t to, const std::byte* from) {
    return Run([&] { __pipeline_memcpy_async(shared_memory + to, from, 16); });
  };
  EXPECT_EQ(load(0, device_ + 16), cudaSuccess);
  EXPECT_EQ(load(0, device_ + 4), cudaErrorMisalignedAddress);
  EXPECT_EQ(load(8, device_), cudaErrorMisalignedAddress);
  EXPECT_EQ(load(0, device_ + kBytes), cudaErrorIllegalAddress);
  EXPECT_EQ(load(kBytes, device_), cudaErrorIllegalAddress);
  EXPECT_EQ(load(0, host_), cudaErrorIllegalAddress);
}

TEST_F(HarnessTest, ALoadLandsOnlyWhenItIsWaitedFor) {
  for (const bool wait : {false, true}) {
    const auto kernel = [&] {
      __pipeline_memcpy_async(shared() + ThreadIndex(), device() + ThreadIndex(), sizeof(int));
      __pipeline_commit();
      if (wait) __pipeline_wait_prior(0);
      device()[ThreadIndex()] = shared()[ThreadIndex()];
    };
    ASSERT_EQ(Run(kernel), cudaSuccess);
    EXPECT_EQ(host()[4], wait ? 5 : 0x7B7B7B7B);
  }
}

TEST_F(HarnessTest, CopiesWaitForSynchronisationAndFreshMemoryIsPoison) {
  ASSERT_EQ(cudaMemcpyAsync(host_, device_, kBytes, cudaMemcpyDeviceToHost, stream_), cudaSuccess);
  EXPECT_EQ(host()[0], 1);
  ASSERT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(host()[0], 0x7B7B7B7B);
}

TEST_F(HarnessTest, CopiesMustStayWithinPinnedAndDeviceMemory) {
  int pageable[kThreads] = {};
  EXPECT_NE(cudaMemcpyAsync(device_, pageable, kBytes, cudaMemcpyHostToDevice, stream_), 0);
  Reset();
  EXPECT_NE(cudaMemcpyAsync(device_ + 4, host_, kBytes, cudaMemcpyHostToDevice, stream_), 0);
  Reset();
  EXPECT_NE(cudaMemcpyAsync(device_, host_, kBytes, cudaMemcpyDeviceToHost, stream_), 0);
}

TEST_F(HarnessTest, LaunchLimitsHold) {
  for (const cudaLaunchConfig_t config : {cudaLaunchConfig_t{0, 32, 0, stream_},
                                          {1U << 31, 32, 0, stream_},
                                          {1, kMaxBlockThreads + 1, 0, stream_},
                                          {1, 32, 49153, stream_}}) {
    Reset();
    EXPECT_EQ(EnqueueKernel(config, [] {}), cudaErrorInvalidConfiguration);
  }
}

}  // namespace
}  // namespace cuda_host
