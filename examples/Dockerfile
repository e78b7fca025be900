# In a clone of extinstall:
#   docker build -f examples/Dockerfile --build-arg TARGET="apex --cuda-ext --arch 9.0" .
ARG BASE=pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
FROM ${BASE}
# For a system Python (PEP 668). extinstall reads pip's setting too.
ARG PIP_BREAK_SYSTEM_PACKAGES=1
RUN apt-get update && apt-get install -y --no-install-recommends g++ git python3-dev && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/clone python3 -m pip install --no-cache-dir /clone

ARG TARGET=sample
RUN --mount=type=cache,target=/root/.cache/extinstall extinstall ${TARGET}

# The build had no GPU, so the kernels first run when a container starts.
ENV VERIFY=--require-gpu
ENTRYPOINT ["sh", "-c", "extinstall verify $VERIFY >&2 && exec \"$@\"", "--"]
CMD ["bash"]
