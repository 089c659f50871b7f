apiVersion: batch/v1
kind: CronJob
metadata:
  name: tierlog-repack
spec:
  schedule: "0 5 * * *" # after prune, so that it rewrites nothing that is about to go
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
              args: [repack, --config=/etc/tierlog/tierlog.yaml]
              volumeMounts:
                - { name: tierlog, mountPath: /etc/tierlog, readOnly: true }
              envFrom:
                # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, unless the pod has a role.
                - secretRef: { name: tierlog-pruner, optional: true }
              resources:
                requests: { cpu: 500m, memory: 256Mi }
                limits: { memory: 512Mi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
          volumes:
            - name: tierlog
              configMap: { name: tierlog-repack }
