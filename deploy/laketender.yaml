# The tables of the stack in docker-compose.yml. Add your own under `tables`.
state: ${LAKETENDER_STATE}
alerts:
  webhook: "${LAKETENDER_WEBHOOK}"

# Threads and memory fit the workers' limits in docker-compose.yml: raise them together.
defaults:
  compaction: {threads: 2, memory_mb: 2048}
  clustering: {threads: 2, memory_mb: 2048}
  ingest: {threads: 1, memory_mb: 1024}
  metadata_compaction: {threads: 1, memory_mb: 1024}
  cleaning: {threads: 1, memory_mb: 1024}
  archival: {threads: 1, memory_mb: 1024}
  recovery: {threads: 1, memory_mb: 1024}

tables:
  # The `feed` service creates it, and writes made-up orders to it.
  demo_orders:
    path: s3://lake/demo_orders
    storage_options:
      endpoint_url: ${MINIO_URL}
      key: laketender
      secret: ${MINIO_PASSWORD}
      region: us-east-1
    lock: storage
    timezone: UTC
    compaction: {log_to_base_ratio: 0.4, delta_commits: 1000}
    metadata_compaction: {delta_commits: 25}
    cleaning: {trigger_commits: 10}
