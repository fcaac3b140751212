# docker build -t facewitness .                              CPU
# docker build --target tensorrt -t facewitness:tensorrt .   NVIDIA GPU; run it with --gpus all

FROM python:3.14-slim AS base
ENV FACEWITNESS_CACHE=/var/cache/facewitness \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore
RUN useradd --create-home --uid 10001 facewitness \
    && install --directory --owner facewitness "$FACEWITNESS_CACHE"
WORKDIR /home/facewitness
EXPOSE 7860
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:7860/healthz', timeout=10)"]
ENTRYPOINT ["facewitness"]
CMD ["serve", "--host", "0.0.0.0", "--port", "7860"]

# The wheels bring CUDA and TensorRT, and the NVIDIA container runtime brings the driver.
FROM base AS tensorrt
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=type=bind,target=/src pip install --no-cache-dir "/src[tensorrt]"
USER 10001

FROM base AS cpu
RUN --mount=type=bind,target=/src pip install --no-cache-dir /src
USER 10001
