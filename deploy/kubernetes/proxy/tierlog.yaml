archive: s3://backups/kafka
s3-region: us-east-1
bootstrap-server: kafka:9092
listen: ":9292"
advertise: tierlog-proxy.kafka.svc # "kafka" is the namespace
memory-bytes: 256MiB
max-connections: 4096
