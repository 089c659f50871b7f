apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierlog-broker-0
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: tierlog, broker: "0" }
  template:
    metadata:
      labels: { app: tierlog, broker: "0" }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # longer than --drain-timeout
      # A ReadWriteOnce volume can be shared only on the broker's own node.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { strimzi.io/pod-name: my-cluster-broker-0 }
      # Strimzi's user. No fsGroup, which would change the owner of the broker's files.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1001
        runAsGroup: 0
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tierlog
          image: tierlog
          args:
            - sidecar
            - --config=/etc/tierlog/tierlog.yaml
            - --log-dir=/var/lib/kafka/data-0/kafka-log0
            - --metrics-listen=:9464
          ports:
            - { name: tierlog, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /-/healthy, port: tierlog }
            periodSeconds: 30
          readinessProbe:
            httpGet: { path: /-/ready, port: tierlog }
          volumeMounts:
            - { name: data-0, mountPath: /var/lib/kafka/data-0, readOnly: true }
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
      volumes:
        - name: tierlog
          configMap: { name: tierlog-strimzi }
        - name: data-0
          persistentVolumeClaim: { claimName: data-0-my-cluster-broker-0, readOnly: true }
