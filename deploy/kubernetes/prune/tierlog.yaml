archive: s3://backups/kafka
s3-region: us-east-1
prune-rules:
  - topics: logs-.*
    older-than: 90d
    max-bytes: 1TiB
