# One target a service. Build from the repository's root; docs/compose.md has the commands.

# Debian, with Python 3.11 and its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

# A new volume takes the owner of the folder that it is mounted on, so the folders are made here.
FROM ${BASE} AS base
RUN groupadd --gid 10001 pulseid \
    && useradd --uid 10001 --gid 10001 --create-home --no-log-init pulseid \
    && install -d -o pulseid -g pulseid -m 700 /credentials /data
WORKDIR /data

# Libraries are installed around an empty package, so a change to the code leaves these layers be.
FROM base AS libraries
ENV PATH=/opt/pulseid/bin:/opt/venv/bin:${PATH} \
    PYTHONPATH=/opt/pulseid \
    PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    NUMBA_CACHE_DIR=/var/cache/pulseid \
    PULSEID_DATA_DIR=/data
COPY pyproject.toml constraints.txt /src/
RUN python3 -m venv /opt/venv \
    && mkdir -p /src/services/pulseid \
    && touch /src/README.md /src/services/pulseid/__init__.py \
    && pip install --constraint /src/constraints.txt /src \
    && pip uninstall --yes pulseid

FROM libraries AS server-libraries
RUN pip install --constraint /src/constraints.txt "/src[server]" && pip uninstall --yes pulseid

FROM server-libraries AS train-libraries
RUN pip install --constraint /src/constraints.txt "/src[train]" && pip uninstall --yes pulseid

# The kernels stay in the image, not in a volume: Numba would miss an upgrade's change to a callee.
FROM libraries AS package
COPY README.md /src/
COPY services /src/services
COPY deploy/compile_kernels.py /src/
RUN chmod -R a+rX /src \
    && pip install --no-deps --target /opt/pulseid /src \
    && python /src/compile_kernels.py

FROM base AS redis
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
EXPOSE 6379
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m \
    CMD REDISCLI_AUTH=$(cut -d " " -f 2 /credentials/password.conf) \
        redis-cli --tls --cacert /credentials/authority.pem ping | grep -qx PONG
ENTRYPOINT ["redis-server", "/credentials/password.conf", "--dir", "/data", \
    "--port", "0", "--tls-port", "6379", "--tls-auth-clients", "no", \
    "--tls-cert-file", "/credentials/certificate.pem", "--tls-key-file", "/credentials/key.pem"]

# Sets the site up, and runs an operator's commands.
FROM libraries AS site
COPY --from=package /opt/pulseid /opt/pulseid
COPY --from=package --chown=10001:10001 /var/cache/pulseid /var/cache/pulseid
COPY --chown=10001:10001 deploy/set_up_site.py /opt/
RUN install -d -o pulseid -g pulseid -m 700 registry trainer credentials \
        credentials/redis credentials/registry credentials/trainer credentials/gateway \
        credentials/edge-1 credentials/edge-2 credentials/demo
USER 10001:10001
CMD ["python", "/opt/set_up_site.py"]

FROM libraries AS registry
COPY --from=package /opt/pulseid /opt/pulseid
RUN install -d -o pulseid -g pulseid -m 700 /data/registry /var/cache/pulseid
ENV PULSEID_CREDENTIALS=/credentials PULSEID_LISTEN=0.0.0.0:7401
USER 10001:10001
EXPOSE 7401
HEALTHCHECK --interval=10s --timeout=30s --start-period=5m CMD ["pulseid", "site", "probe"]
ENTRYPOINT ["pulseid", "registry"]

FROM train-libraries AS trainer
COPY --from=package /opt/pulseid /opt/pulseid
COPY --from=package --chown=10001:10001 /var/cache/pulseid /var/cache/pulseid
RUN install -d -o pulseid -g pulseid -m 700 /data/trainer
ENV PULSEID_CREDENTIALS=/credentials PULSEID_LISTEN=0.0.0.0:7402
USER 10001:10001
EXPOSE 7402
HEALTHCHECK --interval=10s --timeout=30s --start-period=5m CMD ["pulseid", "site", "probe"]
ENTRYPOINT ["pulseid", "trainer"]

FROM server-libraries AS gateway
COPY --from=package /opt/pulseid /opt/pulseid
COPY --from=package --chown=10001:10001 /var/cache/pulseid /var/cache/pulseid
ENV PULSEID_CREDENTIALS=/credentials PULSEID_HOST=0.0.0.0 PULSEID_PORT=8000
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=30s --start-period=5m \
    CMD SSL_CERT_FILE=${PULSEID_CREDENTIALS}/authority.pem no_proxy=localhost python -c \
        "import urllib.request as r; r.urlopen('https://localhost:${PULSEID_PORT}/readyz')"
ENTRYPOINT ["pulseid", "gateway"]

FROM libraries AS receiver
COPY --from=package /opt/pulseid /opt/pulseid
COPY --from=package --chown=10001:10001 /var/cache/pulseid /var/cache/pulseid
ENV PULSEID_CREDENTIALS=/credentials
USER 10001:10001
ENTRYPOINT ["pulseid", "demo"]

FROM libraries AS edge
COPY --from=package /opt/pulseid /opt/pulseid
COPY --from=package --chown=10001:10001 /var/cache/pulseid /var/cache/pulseid
ENV PULSEID_CREDENTIALS=/credentials PULSEID_LISTEN=0.0.0.0:7403
USER 10001:10001
EXPOSE 7403
HEALTHCHECK --interval=10s --timeout=30s --start-period=5m CMD ["pulseid", "site", "probe"]
ENTRYPOINT ["pulseid", "edge"]
