# For this machine:    docker build -t localhost/kubedevice:latest .
# For a mixed fleet:   docker buildx build --platform linux/amd64,linux/arm64 -t REGISTRY/kubedevice:TAG --push .
#
# Not Alpine: the CEL library has no wheel for musl, and NVML needs glibc.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM ${BASE}
# The base image has no bytecode for the standard library, and a read-only container would compile it at every start.
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir --only-binary :all: "$(echo /wheels/*.whl)[nvidia,otel]" \
    && python -m compileall -q -x '/(site-packages|tests?)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# Arguments go to `serve`, so that the image also works in generic-device-plugin's place.
ENTRYPOINT ["kubedevice", "serve"]
