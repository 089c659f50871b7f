# Install as /etc/tierlog/tierlog.yaml.
archive: s3://backups/kafka
s3-region: us-east-1
broker-config: /etc/kafka/server.properties
bootstrap-server: localhost:9092
