# `docker compose up demo` plays the demo, with its UI at http://127.0.0.1:3000.
# `docker compose up laketender` tends the tables of $LAKETENDER_DIR/laketender.yaml, with its UI at http://127.0.0.1:3001.
# The Dagster UI has no login, so its ports are published on 127.0.0.1 only.
name: laketender

x-laketender: &laketender
  build:
    context: .
    dockerfile_inline: |
      FROM python:3.12-slim
      COPY pyproject.toml README.md LICENSE /source/
      COPY services /source/services
      COPY assets /source/assets
      COPY orchestration /source/orchestration
      RUN pip install --no-cache-dir /source && useradd --create-home --uid 1000 laketender && install -d -o laketender /data
      USER laketender
      WORKDIR /data
      ENTRYPOINT ["laketender"]
  init: true
  stop_grace_period: 30s

services:
  demo:
    <<: *laketender
    command: [demo, --dir, /data/demo, --host, 0.0.0.0]
    ports: ["127.0.0.1:3000:3000"]
    volumes: [demo:/data]

  laketender:
    <<: *laketender
    profiles: [tables]
    command: [up, --host, 0.0.0.0]
    restart: unless-stopped
    ports: ["127.0.0.1:3001:3000"]
    volumes: ["${LAKETENDER_DIR:-.}:/data"]
    # Passed on from your shell, where they are set.
    environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION, AWS_ENDPOINT_URL]

volumes:
  demo:
