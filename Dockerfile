# The images of Twinseal's containers. docs/admins/install.md explains the targets and build arguments.
# Debian 12, with Python 3.14 or later as /usr/local/bin/python3.
ARG DEBIAN_IMAGE=python:3.14-slim-bookworm
ARG NODE_IMAGE=node:26-bookworm-slim

FROM ${NODE_IMAGE} AS addon
# "build" needs npm. "ready" takes the two .xpi files and read.html from thunderbird-addon/dist.
ARG ADDON=build
ARG NPM_CONFIG_REGISTRY
WORKDIR /source/thunderbird-addon
COPY thunderbird-addon .
RUN if [ "$ADDON" = ready ]; then test -f dist/twinseal.xpi -a -f dist/twinseal-bridge.xpi -a -f dist/read.html; \
    elif command -v npm; then npm ci --ignore-scripts && node build.mjs; \
    else echo "NODE_IMAGE has no npm: set it, or TWINSEAL_ADDON=ready" >&2; false; fi

FROM ${DEBIAN_IMAGE} AS build
ARG PIP_INDEX_URL
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    ca-certificates
# A Python with its own OpenSSL would not read Debian's trust store.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
WORKDIR /source
COPY . .
COPY --from=addon /source/thunderbird-addon/dist thunderbird-addon/dist
RUN /usr/local/bin/python3 -m venv /opt/twinseal \
    && TWINSEAL_ADDON=ready /opt/twinseal/bin/pip install --no-cache-dir -c constraints.txt .

FROM build AS build-mail
RUN /opt/twinseal/bin/pip uninstall --yes -r deploy/docker/chart-packages.txt

FROM ${DEBIAN_IMAGE} AS mail
RUN export DEBIAN_FRONTEND=noninteractive && apt-get update && apt-get upgrade -y \
    && apt-get install -y --no-install-recommends \
    ca-certificates curl dovecot-imapd exim4-daemon-heavy gnupg \
    && rm -rf /var/lib/apt/lists/*
COPY deploy/docker/ /usr/local/lib/twinseal/
RUN sh /usr/local/lib/twinseal/prepare.sh && chmod -R a+rX /usr/local/lib/twinseal
COPY --from=build-mail /opt/twinseal /opt/twinseal
ENV PATH=/opt/twinseal/bin:/usr/sbin:/usr/bin HOME=/tmp LANG=C.UTF-8 TWINSEAL_CONTAINER=1 SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
USER 10001:10001
WORKDIR /srv/twinseal
ENTRYPOINT ["twinseal"]

FROM mail AS monitoring
USER root
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    prometheus prometheus-alertmanager && rm -rf /var/lib/apt/lists/*
USER 10001:10001

FROM monitoring AS testbed
COPY --from=build /opt/twinseal /opt/twinseal
