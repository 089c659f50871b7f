apiVersion: batch/v1
kind: CronJob
metadata:
  name: tierlog-offload-kafka-0
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # a new gap fails only the run that finds it, and a retry would hide that
      activeDeadlineSeconds: 72000
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          # A ReadWriteOnce volume can be shared only on the broker's own node.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: { statefulset.kubernetes.io/pod-name: kafka-0 }
          # The broker's user. No fsGroup, which would change the owner of its files.
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: tierlog
              image: tierlog
              args: [offload, --config=/etc/tierlog/tierlog.yaml, --log-dir=/var/lib/kafka/data/log, --max-lag=0s]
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
          volumes:
            - name: tierlog
              configMap: { name: tierlog-offload }
            - name: data
              persistentVolumeClaim: { claimName: data-kafka-0, readOnly: true }
