# PSSP Broker as an image. docs/install.md says how to build and run it.
ARG DEBIAN=13

FROM docker.io/library/debian:${DEBIAN}-slim AS build
COPY . /src
RUN /src/tools/package --output /package

FROM docker.io/library/debian:${DEBIAN}-slim
COPY --from=build /package /package
# The user is made first, so that its number is the same in every image and volumes keep their owner.
# The package makes keys in /etc/pssp, which every container of this image would otherwise share.
RUN groupadd --gid 6688 pssp \
 && useradd --uid 6688 --gid 6688 --home-dir /var/lib/pssp --shell /usr/sbin/nologin pssp \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends curl /package/pssp_*.deb \
 && rm -r /etc/pssp /package /var/lib/apt/lists/*
COPY deploy/container/entrypoint /usr/local/bin/pssp-entrypoint

USER 6688:6688
WORKDIR /var/lib/pssp
VOLUME /var/lib/pssp
EXPOSE 6688
HEALTHCHECK --interval=15s --timeout=5s --start-period=10m CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:6691/readyz"]
ENTRYPOINT ["pssp-entrypoint"]
CMD ["pssp-broker", "serve", "--config", "pssp.toml"]
