apiVersion: v1
kind: Service
metadata:
  name: tierlog-proxy
spec:
  selector: { app: tierlog-proxy }
  # A broker's port is the bootstrap port, plus 1, plus its id. Add a new broker's before it starts.
  ports:
    - { name: bootstrap, port: 9292 }
    - { name: broker-0, port: 9293 }
    - { name: broker-1, port: 9294 }
    - { name: broker-2, port: 9295 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierlog-proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: tierlog-proxy }
  template:
    metadata:
      labels: { app: tierlog-proxy }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # longer than --drain-timeout
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: tierlog-proxy }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tierlog
          image: tierlog
          args: [proxy, --config=/etc/tierlog/tierlog.yaml, "--metrics-listen=:9466"]
          ports:
            - { name: bootstrap, containerPort: 9292 }
            - { name: tierlog, containerPort: 9466 }
          livenessProbe:
            httpGet: { path: /-/healthy, port: tierlog }
            periodSeconds: 30
          readinessProbe:
            httpGet: { path: /-/ready, port: tierlog }
          volumeMounts:
            - { name: tierlog, mountPath: /etc/tierlog, readOnly: true }
          envFrom:
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
            - secretRef: { name: tierlog-proxy, optional: true }
          resources:
            requests: { cpu: 250m, memory: 480Mi }
            limits: { memory: 480Mi } # memory-bytes, 64 MiB, and 40 KiB for each of max-connections
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: tierlog
          configMap: { name: tierlog-proxy }
