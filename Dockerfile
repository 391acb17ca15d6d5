# The server and the CLI, on a current gRPC and with the CUDA engine. A GPU host supplies only the
# driver; without one the server uses the CPU.

# Any image with glibc 2.28 or later. It needs no shell.
ARG BASE_IMAGE=debian:12-slim
# Any image with bash, ldd and micromamba.
ARG BUILDER_IMAGE=mambaorg/micromamba:2.9.0

FROM ${BUILDER_IMAGE} AS build
USER root
ENV MAMBA_ROOT_PREFIX=/opt/conda
COPY deploy/image/environment.yml /tmp/
RUN micromamba create --yes --quiet --name build --file /tmp/environment.yml \
 && micromamba clean --yes --quiet --index-cache --tarballs

# OFF leaves the CUDA engine out.
ARG CUDA=ON
# As CMAKE_CUDA_ARCHITECTURES, such as "90-real;100". Empty means those of cmake/Cuda.cmake.
ARG CUDA_ARCHITECTURES=
# Compilers to run at once. Empty means one for each core.
ARG JOBS=
WORKDIR /src
COPY . .
RUN --mount=type=cache,id=tdreduce-ccache,target=/ccache \
    CCACHE_DIR=/ccache CCACHE_COMPILERCHECK='%compiler% --version' \
    micromamba run --name build bash deploy/image/build.sh /opt/tdreduce

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=tdreduce \
      org.opencontainers.image.description="A gRPC service that reduces tensors and TensorDicts" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/tdreduce /opt/tdreduce
# NVIDIA's container toolkit reads the second variable. GKE mounts the driver at the third.
ENV PATH=/opt/tdreduce/bin:/usr/local/bin:/usr/bin:/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
EXPOSE 50051 9090
# Arguments are added to these, and a repeated flag takes its last value.
ENTRYPOINT ["tdreduce-server", "--listen=[::]:50051", "--metrics_listen=[::]:9090"]
