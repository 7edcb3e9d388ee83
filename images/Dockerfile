# One environment: a base image, Python, and exact wheels in /opt/torchmatrix/env.
#
# By hand, it installs from the network:
#
#   docker build images --build-arg BASE=nvidia/cuda:12.4.1-base-ubuntu22.04 \
#       --build-arg PACKAGES="torch==2.6.0+cu124 torchvision==0.21.0+cu124" \
#       --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu124
#
# torchmatrix leaves PACKAGES empty. It installs the lock on the host and hands the files over in
# staged/, so that no wheel is downloaded twice and no credential enters a build. It builds once for
# each layer (compiler, torch, other packages), with the layer before as BASE, and only the compiler's
# goes beyond the first stage.
#
# The Docker SDK has only the legacy builder, so nothing here may need BuildKit.

ARG BASE=nvidia/cuda:12.6.3-base-ubuntu22.04
FROM ${BASE} AS staged
ENV PATH=/opt/torchmatrix/env/bin:$PATH
COPY staged/ /opt/torchmatrix/

FROM staged AS installed
USER root
ARG COMPILER=yes
ARG PYTHON=3.11
ARG PACKAGES="torch torchvision"
ARG TORCH_INDEX=""
RUN set -eu; \
    export DEBIAN_FRONTEND=noninteractive; \
    tools=""; \
    if [ "$COMPILER" = yes ] && ! command -v g++; then tools="g++"; fi; \
    if [ -n "$tools" ] && [ -x /usr/bin/python3 ]; then tools="$tools python3-dev"; fi; \
    if [ -n "$PACKAGES" ]; then tools="$tools ca-certificates python3-pip"; fi; \
    if [ -n "$tools" ]; then \
        apt-get update; \
        apt-get install -y --no-install-recommends $tools; \
        rm -rf /var/lib/apt/lists/*; \
    fi; \
    if [ -n "$PACKAGES" ]; then \
        python3 -m pip install --no-cache-dir --target /tmp/uv uv; \
        export UV_NO_CACHE=1 UV_PYTHON_INSTALL_DIR=/opt/torchmatrix/python; \
        /tmp/uv/bin/uv venv --python "$PYTHON" /opt/torchmatrix/env; \
        /tmp/uv/bin/uv pip install --python /opt/torchmatrix/env --compile-bytecode \
            --index-strategy unsafe-best-match ${TORCH_INDEX:+--index "$TORCH_INDEX"} $PACKAGES; \
        rm -rf /tmp/uv; \
    fi
