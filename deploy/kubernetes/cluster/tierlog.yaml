archive: s3://backups/kafka
s3-region: us-east-1
source: cluster
bootstrap-server: kafka.example.com:9092
command-config: /etc/tierlog-kafka/client.properties
