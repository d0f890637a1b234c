# From the repository's root: docker build -f deploy/Dockerfile -t cuzk .
ARG CUDA=13.0.0

FROM rust:1.95-slim-bookworm AS rust

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
# Empty compiles for every card from Turing on.
ARG CUZK_CUDA_ARCHS=
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p cuzk-cli --features cuda \
    && install -sD target/release/cuzk /out/cuzk \
    && ln -s cuzk /out/cuzk-cuda

# cuzk needs only the driver's library, which NVIDIA's container runtime supplies, and starts without it.
FROM ubuntu:24.04
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates jq ocl-icd-libopencl1 \
    && rm -rf /var/lib/apt/lists/* \
    && install -d /etc/OpenCL/vendors \
    && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd \
    && useradd --system --uid 9820 --create-home cuzk \
    && install -d -o cuzk /data/zk/params \
    && printf '[daemon]\nlisten = "0.0.0.0:9820"\nstatus_listen = "0.0.0.0:9821"\n' >/data/zk/cuzk.toml
COPY --from=build /out/ /usr/local/bin/
COPY deploy/entrypoint.sh /usr/local/bin/
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility FIL_PROOFS_PARAMETER_CACHE=/data/zk/params
USER cuzk
VOLUME /data/zk/params
EXPOSE 9820 9821
ENTRYPOINT ["entrypoint.sh"]
