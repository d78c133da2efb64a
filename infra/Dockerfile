# Build from the top of the checkout: docker build -f infra/Dockerfile -t graphwright .
FROM python:3.11-slim AS build
RUN python -m venv /opt/graphwright
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY graphwright graphwright
COPY flows flows
COPY tasks tasks
# The export targets add several hundred MB. To leave them out: --build-arg EXTRAS=dask
ARG EXTRAS=dask,litert,litert-micro,onnx,openvino
RUN --mount=type=cache,target=/root/.cache/pip \
    /opt/graphwright/bin/pip install --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/graphwright /opt/graphwright
RUN useradd --create-home --uid 10001 graphwright
USER 10001
WORKDIR /home/graphwright
ENV HOME=/home/graphwright \
    PATH=/opt/graphwright/bin:$PATH \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
# Reading any model caches TensorFlow's descriptors, so that no container has to.
RUN echo 'node { name: "x" op: "NoOp" }' > /tmp/x.pbtxt \
    && graphwright inspect /tmp/x.pbtxt \
    && rm /tmp/x.pbtxt
CMD ["graphwright", "serve", "/etc/graphwright/pipeline.yaml"]
