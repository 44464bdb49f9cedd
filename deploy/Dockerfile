# From the repository's root: docker build -f deploy/Dockerfile -t sealrun .
# Attempts use this image's tools, so build your image FROM it and add the tools that your checks need.
FROM node:22-bookworm-slim

RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl git openssh-client python3-venv ripgrep tini \
 && rm -rf /var/lib/apt/lists/*

# The engines' npm packages. May be empty. Also supported: @google/gemini-cli, @xai-official/grok and opencode-ai.
ARG ENGINES="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4"
RUN [ -z "$ENGINES" ] || { npm install --global --no-audit --no-fund $ENGINES && npm cache clean --force; }

RUN --mount=type=bind,target=/src,rw \
    python3 -m venv /opt/sealrun \
 && /opt/sealrun/bin/pip install --no-cache-dir "/src[s3,otel]" \
 && ln -s /opt/sealrun/bin/sealrun /usr/local/bin/sealrun

# The UID of the user who owns the workspace.
ARG UID=1000
RUN userdel --remove node \
 && useradd --create-home --uid "$UID" sealrun \
 && install -d -o sealrun -g sealrun -m 700 /var/lib/sealrun
USER $UID
WORKDIR /home/sealrun
VOLUME /var/lib/sealrun

ENV SEALRUN_HOME=/var/lib/sealrun/state SEALRUN_HEALTH=0.0.0.0:8378 SEALRUN_METRICS=0.0.0.0:8379
EXPOSE 8377 8378 8379

# tini forwards signals only to the worker process, so running attempts can finish during `drain`.
ENTRYPOINT ["tini", "--", "sealrun"]
CMD ["worker"]
