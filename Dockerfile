# docker build --target service --tag gemmwise-service .
# docker build --target worker --tag gemmwise-worker .

FROM python:3.11-slim-bookworm AS base
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PATH=/opt/gemmwise/bin:$PATH
RUN python -m venv /opt/gemmwise \
    && groupadd --gid 10001 gemmwise \
    && useradd --uid 10001 --gid 10001 --create-home --no-log-init gemmwise \
    && install --directory --owner 10001 --group 10001 /data
COPY constraints.txt /opt/gemmwise/


FROM base AS wheel
RUN pip install --constraint /opt/gemmwise/constraints.txt hatchling
WORKDIR /source
COPY pyproject.toml README.md ./
COPY kernels kernels
COPY migrations migrations
COPY service service
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel .


FROM base AS worker
# Triton compiles its launchers as it runs. The base image has Python's headers, and the NVIDIA
# runtime brings the driver. Tini reaps the compilers of a child that crashed.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ tini \
    && rm -rf /var/lib/apt/lists/*
# Gigabytes, in a layer that a change to the source leaves alone.
RUN pip install --constraint /opt/gemmwise/constraints.txt torch triton
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /opt/gemmwise/constraints.txt "$(echo /wheel/*.whl)[gpu]"
ENV GEMMWISE_LOG_FORMAT=json GEMMWISE_SPOOL=/data/spool NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /data
VOLUME /data
ENTRYPOINT ["tini", "--", "gemmwise"]
CMD ["worker"]


FROM base AS service
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /opt/gemmwise/constraints.txt "$(echo /wheel/*.whl)[postgres]"
ENV GEMMWISE_LOG_FORMAT=json GEMMWISE_DATABASE_URL=/data/gemmwise.db
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["gemmwise"]
CMD ["serve", "--host", "0.0.0.0"]
