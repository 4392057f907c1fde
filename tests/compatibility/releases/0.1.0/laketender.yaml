state: state.db
alerts:
  webhook: http://127.0.0.1/hook
  worst_ratio: 10.0
  backlog_days: 3
  plan_days: 3.0
  write_hours: 24.0
  metadata_delta_commits: 500
  active_instants: 1000
  unreadable_minutes: 60.0
  paused_days: 7.0
  silent_hours: 7.0
  daemon_minutes: 15.0
  failed_runs: 3
defaults:
  compaction:
    pool_size: 2
    budget_mb_per_hour: 1000
  cleaning:
    pool_size: 2
  clustering:
    pool_size: 2
    budget_mb_per_hour: 1000
  metadata_compaction:
    pool_size: 2
    budget_mb_per_hour: 1000
  archival:
    pool_size: 2
  recovery:
    pool_size: 2
  ingest:
    pool_size: 2
discover:
  lake:
    path: /lake/*
    lock: filesystem
tables:
  orders:
    path: orders
    writer: '1.2'
    timezone: UTC
    take_over_after_minutes: 120.0
    writer_properties:
      hoodie.parquet.compression.codec: zstd
    storage_options:
      region: us-east-1
    observe_only: false
    writer_plans_compaction: false
    engine: native
    spark_jars:
    - /jars/hudi.jar
    spark_conf:
      spark.master: local[1]
    lock:
      provider: filesystem
      wait_seconds: 75.0
      clock_skew_ms: 200
      filesystem_path: /locks
      filesystem_expire_minutes: 0
      storage_lease_seconds: 300
      zookeeper_url: 127.0.0.1:2181
      zookeeper_base_path: /hudi
      zookeeper_key: orders
      zookeeper_session_ms: 60000
      dynamodb_table: hudi_locks
      dynamodb_key: orders
      dynamodb_region: us-east-1
      dynamodb_endpoint_url: http://127.0.0.1:8000
      dynamodb_profile: lake
      key_from_path: s3://lake/orders
    compaction:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      trigger: num_commits
      delta_commits: 5
      delta_seconds: 3600
      log_to_base_ratio: 0.5
      strategy: worst_ratio
      io_budget_mb: 512000
      recent_partitions: 10
      min_log_bytes: 0
      pending_lag_seconds: 0.0
    cleaning:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      policy: keep_latest_commits
      retain_commits: 20
      retain_versions: 3
      retain_hours: 24.0
      min_age_minutes: 0.0
      max_files: 10000
      incremental: true
      trigger_commits: 1
    clustering:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      sort_by:
      - region
      - id
      order: linear
      target_file_bytes: 1073741824
      small_file_bytes: 314572800
      max_group_bytes: 2147483648
      max_groups: 30
      min_small_files: 4
      quiet_minutes: 60.0
      wait_seconds: 60.0
    metadata_compaction:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      delta_commits: 10
      log_to_base_ratio: 1.0
      min_log_bytes: 16777216
      under_lock_bytes: 67108864
      retain_commits: 20
      keep_min: 21
      keep_max: 31
    archival:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      keep_min: 20
      keep_max: 30
      keep_delta_commits: 5
      wait_for_cleaner: true
      keep_checkpoints: true
    recovery:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      grace_minutes: 5.0
    ingest:
      enabled: true
      sensor: true
      schedule: 0 3 * * *
      window: '* 0-5 * * *'
      threads: 2
      memory_mb: 2048
      timeout_minutes: 360.0
      operation: upsert
      max_file_bytes: 125829120
      small_file_bytes: 104857600
      move_between_partitions: true
      null_for_missing_columns: false
      retries: 3
      source: sqlite:///source.db
      query: select * from orders
      cursor: ts
      transform: transforms:tidy
      settle_seconds: 1.0
      batch_rows: 1000000
      reject_file: /rejects/orders.jsonl
      encoding: utf-8
      date_order: day-first
      decimal_mark: point
  short: short
