archive: s3://backups/kafka
s3-region: us-east-1
max-lag: 15m
bootstrap-server: my-cluster-kafka-bootstrap:9092
