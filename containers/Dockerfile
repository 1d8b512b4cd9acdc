# Builds from the repository's root, with the classic builder or BuildKit:
#   docker build -f containers/Dockerfile --build-arg FLAVOUR=rapids .
# CUDA comes from pip, and the driver from the host. The base's own Python, 3.11 or later, is the user's. Ours are
# /opt/submit, with the flavour's packages, and /opt/submit-wrapper, which no requirement of the user's can change.
ARG BASE_IMAGE=python:3.12-slim-bookworm
FROM ${BASE_IMAGE} AS ours

# Vertex's metric folder belongs to root.
USER root
ENV PATH=/opt/submit/commands:/usr/local/nvidia/bin:${PATH}:/opt/submit/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore
COPY containers/apt-install.sh containers/make-venv.sh /opt/submit/
RUN sh /opt/submit/make-venv.sh /opt/submit \
 && mkdir -p -m 1777 /var/hypertune /tmp/hypertune \
 && printf '#!/bin/sh\nPYTHONPATH= PIP_CONSTRAINT=/dev/null exec /opt/submit/bin/python -m pip "$@"\n' > /opt/submit/bin/our-pip \
 && chmod 755 /opt/submit/bin/our-pip

ARG FLAVOUR=cpu
COPY containers/${FLAVOUR}.txt /opt/submit/requirements.txt
# The large wheels are marked by assign_layers.py, so that no layer is over 1 GB as pushed. The cpu list has none.
RUN sed -n 's/# layer 1$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN sed -n 's/# layer 2$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN sed -n 's/# layer 3$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN sed -n 's/# layer 4$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN sed -n 's/# layer 5$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN sed -n 's/# layer 6$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN sed -n 's/# layer 7$//p' /opt/submit/requirements.txt | xargs -r our-pip install --no-deps
RUN our-pip install --no-deps -r /opt/submit/requirements.txt

COPY containers/wrapper.txt /opt/submit/
RUN sh /opt/submit/make-venv.sh /opt/submit-wrapper /opt/submit/wrapper.txt

COPY containers/register-cuda.sh containers/share-packages.py /opt/submit/
COPY containers/submit-trainer containers/submit-wrapper /opt/submit/commands/
RUN sh /opt/submit/register-cuda.sh /opt/submit/bin/python \
 && chmod 755 /opt/submit/commands/* \
 && python3 /opt/submit/share-packages.py

COPY trainer/submit_trainer /opt/submit/trainer/submit_trainer
RUN /opt/submit/bin/python -m compileall -q /opt/submit/trainer
# A framework that misses one CUDA library passes over the GPU. This shows without one.
RUN [ "$FLAVOUR" = cpu ] || /opt/submit/bin/python -P -m submit_trainer.cuda_check "$FLAVOUR"

ENTRYPOINT ["submit-wrapper", "submit-trainer"]
