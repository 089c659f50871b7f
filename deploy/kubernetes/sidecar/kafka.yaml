apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: kafka }
  ports:
    - { name: kafka, port: 9092 }
    - { name: tierlog, port: 9464 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  serviceName: kafka
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: kafka }
  template:
    metadata:
      labels: { app: kafka }
    spec:
      enableServiceLinks: false
      # The broker's shutdown, and then tierlog's --drain-timeout, must both fit.
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # A native sidecar stops after the broker, so the drain sees its last checkpoint.
        # It has no start-up or readiness probe: the broker must never wait for it.
        - name: tierlog
          image: tierlog
          restartPolicy: Always
          args:
            - sidecar
            - --config=/etc/tierlog/tierlog.yaml
            - --log-dir=/var/lib/kafka/data/log
            - --metrics-listen=:9464
            - --drain-timeout=60s
          ports:
            - { name: tierlog, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /-/healthy, port: tierlog }
            periodSeconds: 30
          volumeMounts:
            - { name: data, mountPath: /var/lib/kafka/data, readOnly: true }
            - { name: tierlog, mountPath: /etc/tierlog, readOnly: true }
          envFrom:
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
            - secretRef: { name: tierlog-writer, optional: true }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: kafka
          image: apache/kafka:4.1.1
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: KAFKA_NODE_ID
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            # Make your own cluster id with kafka-storage.sh random-uuid.
            - { name: CLUSTER_ID, value: "dGllcmxvZy1leGFtcGxlIQ" }
            - { name: KAFKA_PROCESS_ROLES, value: "broker,controller" }
            - { name: KAFKA_LISTENERS, value: "PLAINTEXT://:9092,CONTROLLER://:9093" }
            - { name: KAFKA_ADVERTISED_LISTENERS, value: "PLAINTEXT://$(POD).kafka.$(NAMESPACE).svc:9092" }
            - { name: KAFKA_CONTROLLER_LISTENER_NAMES, value: "CONTROLLER" }
            - { name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "0@kafka-0.kafka:9093,1@kafka-1.kafka:9093,2@kafka-2.kafka:9093" }
            - { name: KAFKA_DEFAULT_REPLICATION_FACTOR, value: "3" }
            - { name: KAFKA_MIN_INSYNC_REPLICAS, value: "2" }
            - { name: KAFKA_LOG_DIRS, value: "/var/lib/kafka/data/log" }
          readinessProbe:
            tcpSocket: { port: 9092 }
          volumeMounts:
            - { name: data, mountPath: /var/lib/kafka/data }
      volumes:
        - name: tierlog
          configMap: { name: tierlog-sidecar }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
