# The last image gets no compiler. In a clone of extinstall:
#   docker build -f examples/two-stage.Dockerfile --build-arg TARGET="apex --cuda-ext --arch 9.0" .
ARG BASE=pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
FROM ${BASE} AS base
RUN --mount=type=bind,target=/clone PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir /clone

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ git python3-dev
ARG TARGET=sample
RUN --mount=type=cache,target=/root/.cache/extinstall extinstall build ${TARGET} -o /wheels

FROM base
RUN --mount=type=cache,target=/root/.cache/extinstall --mount=type=bind,from=build,source=/wheels,target=/wheels \
    extinstall /wheels/*.whl --break-system-packages

# The build had no GPU, so the kernels first run when a container starts.
ENV VERIFY=--require-gpu
ENTRYPOINT ["sh", "-c", "extinstall verify $VERIFY >&2 && exec \"$@\"", "--"]
CMD ["bash"]
