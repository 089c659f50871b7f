apiVersion: batch/v1
kind: CronJob
metadata:
  name: tierlog-prune
spec:
  schedule: "0 4 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 72000
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: tierlog
              image: tierlog
              # Read one run's log, then remove --dry-run.
              args: [prune, --config=/etc/tierlog/tierlog.yaml, --dry-run]
              volumeMounts:
                - { name: tierlog, mountPath: /etc/tierlog, readOnly: true }
              envFrom:
                # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
                - secretRef: { name: tierlog-pruner, optional: true }
              resources:
                requests: { cpu: 100m, memory: 128Mi }
                limits: { memory: 512Mi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
          volumes:
            - name: tierlog
              configMap: { name: tierlog-prune }
