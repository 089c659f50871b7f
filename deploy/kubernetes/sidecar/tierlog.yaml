archive: s3://backups/kafka
s3-region: us-east-1
max-lag: 15m
bootstrap-server: localhost:9092
