# An image whose command is wick. The context is a folder that has Wick's package, as build/deb does.
ARG BASE=docker.io/library/debian:12-slim
FROM $BASE

COPY wick_*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/wick_*.deb tini \
    && rm -rf /tmp/wick_*.deb /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /var/lib/wick wick \
    && install -d -o wick -g wick -m 700 /var/lib/wick

USER 1000:1000
ENV WICK_HOME=/var/lib/wick
ENTRYPOINT ["tini", "-s", "-g", "--", "/usr/share/wick/container/entrypoint"]
CMD ["doctor"]
