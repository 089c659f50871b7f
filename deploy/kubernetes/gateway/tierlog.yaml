archive: s3://backups/kafka
s3-region: us-east-1
listen: ":9092"
advertise: tierlog-gateway.kafka.svc:9092 # "kafka" is the namespace
users: /etc/tierlog-users/users.yaml
tls-cert: /etc/tierlog-tls/tls.crt
tls-key: /etc/tierlog-tls/tls.key
memory-bytes: 256MiB
