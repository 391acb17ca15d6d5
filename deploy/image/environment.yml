# What the image is built with. Their own dependencies, OpenSSL among them, are not pinned, so that a
# build without cached layers takes their security fixes.
channels:
  - conda-forge
dependencies:
  - ccache=4.14
  - cmake=4.4.4
  - cuda-nvcc=13.0.88
  - gxx_linux-64=15
  - ninja=1.13
  - pkg-config=0.29.2
  - sysroot_linux-64=2.28  # The oldest glibc that a base image may have.

  - cli11=2.7.2
  - libabseil=20260526.0
  - libboost-devel=1.91.0
  - libevent=2.1
  - libgrpc=1.83.1
  - libhwy=1.4.0
  - libprotobuf=7.35.1
  - libzip=1.12.1
  - prometheus-cpp=1.3.0
  - rapidjson=1.1.0.post20250205
  - spdlog=1.17.0
  - zlib=1.3
