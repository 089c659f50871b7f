apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierlog-cluster
spec:
  replicas: 2
  selector:
    matchLabels: { app: tierlog-cluster }
  template:
    metadata:
      labels: { app: tierlog-cluster }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # longer than --drain-timeout
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: tierlog-cluster }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tierlog
          image: tierlog
          args: [sidecar, --config=/etc/tierlog/tierlog.yaml, "--metrics-listen=:9464"]
          ports:
            - { name: tierlog, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /-/healthy, port: tierlog }
            periodSeconds: 30
          readinessProbe:
            httpGet: { path: /-/ready, port: tierlog }
          volumeMounts:
            - { name: tierlog, mountPath: /etc/tierlog, readOnly: true }
            - { name: kafka, mountPath: /etc/tierlog-kafka, readOnly: true }
          envFrom:
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
            - secretRef: { name: tierlog-writer, optional: true }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: tierlog
          configMap: { name: tierlog-cluster }
        - name: kafka
          secret: { secretName: tierlog-kafka }
