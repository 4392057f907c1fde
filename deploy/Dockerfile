FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /source/
COPY services /source/services
COPY assets /source/assets
COPY orchestration /source/orchestration
RUN pip install --no-cache-dir "/source[celery]" \
    && useradd --create-home --uid 1000 laketender \
    && install -d -o laketender /data
USER laketender
WORKDIR /data
