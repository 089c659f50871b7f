apiVersion: v1
kind: Service
metadata:
  name: tierlog-gateway
spec:
  selector: { app: tierlog-gateway }
  ports:
    - { name: kafka, port: 9092, targetPort: kafka }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierlog-gateway
spec:
  # A group's members must meet at one gateway. For more, copy this with another Service name.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: tierlog-gateway }
  template:
    metadata:
      labels: { app: tierlog-gateway }
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tierlog
          image: tierlog
          args: [serve, --config=/etc/tierlog/tierlog.yaml, "--metrics-listen=:9465"]
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: tierlog, containerPort: 9465 }
          livenessProbe:
            httpGet: { path: /-/healthy, port: tierlog }
            periodSeconds: 30
          readinessProbe:
            httpGet: { path: /-/ready, port: tierlog }
          volumeMounts:
            - { name: tierlog, mountPath: /etc/tierlog, readOnly: true }
            - { name: users, mountPath: /etc/tierlog-users, readOnly: true }
            - { name: tls, mountPath: /etc/tierlog-tls, readOnly: true }
          envFrom:
            # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
            - secretRef: { name: tierlog-gateway, optional: true }
          resources:
            requests: { cpu: 100m, memory: 320Mi } # memory-bytes and 64 MiB
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: tierlog
          configMap: { name: tierlog-gateway }
        - name: users
          secret: { secretName: tierlog-gateway-users }
        - name: tls
          secret: { secretName: tierlog-gateway-tls }
