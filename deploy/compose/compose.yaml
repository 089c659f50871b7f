# A trial on one machine. Ports open on loopback only, as the password is public.
name: tierlog

services:
  kafka:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      retries: 12

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    command: [server, /data]
    ports: ["127.0.0.1:9000:9000"]
    environment:
      MINIO_ROOT_USER: tierlog
      MINIO_ROOT_PASSWORD: tierlog-trial
      MINIO_UPDATE: "off"
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      retries: 12

  bucket:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    entrypoint: [mc, mb, --ignore-existing, store/backups]
    environment:
      MC_HOST_store: http://tierlog:tierlog-trial@minio:9000
    depends_on:
      minio: { condition: service_healthy }

  tierlog:
    image: tierlog
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [sidecar, --log-dir=/var/lib/kafka/data, --max-lag=30s, --metrics-listen=:9464, "--bootstrap-server=kafka:19092"]
    environment: &archive
      TIERLOG_ARCHIVE: s3://backups/kafka
      TIERLOG_S3_ENDPOINT: http://minio:9000
      AWS_ACCESS_KEY_ID: tierlog
      AWS_SECRET_ACCESS_KEY: tierlog-trial
      AWS_REGION: us-east-1
    user: "1000:1000" # the broker's
    read_only: true
    cap_drop: [ALL]
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["kafka:/var/lib/kafka/data:ro"]
    restart: unless-stopped
    stop_grace_period: 40s # longer than --drain-timeout
    depends_on:
      kafka: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }

  gateway:
    image: tierlog
    pull_policy: never # the service above builds it
    command: [serve, "--listen=:9192", "--advertise=127.0.0.1:9192", --allow-unauthenticated, "--metrics-listen=:9465"]
    environment: *archive
    read_only: true
    cap_drop: [ALL]
    ports: ["127.0.0.1:9192:9192", "127.0.0.1:9465:9465"]
    restart: unless-stopped
    depends_on: [tierlog]

  proxy:
    image: tierlog
    pull_policy: never # the sidecar's service builds it
    command: [proxy, "--bootstrap-server=kafka:19092", "--listen=:9292", --advertise=127.0.0.1, "--metrics-listen=:9466"]
    environment: *archive
    read_only: true
    cap_drop: [ALL]
    # 9294 is broker 1: the port of --listen, plus 1, plus the broker's id.
    ports: ["127.0.0.1:9292:9292", "127.0.0.1:9294:9294", "127.0.0.1:9466:9466"]
    restart: unless-stopped
    stop_grace_period: 40s # longer than --drain-timeout
    depends_on: [tierlog]

volumes:
  kafka:
  minio:
