apiVersion: apps/v1
kind: Deployment
metadata:
  name: tierlog-gateway
spec:
  template:
    spec:
      securityContext:
        fsGroup: 65532 # root owns a Secret's files, so tierlog reads them by this group
      containers:
        - name: tierlog
          env:
            - { name: TIERLOG_KEYRING, value: /etc/tierlog-keyring/keyring.txt }
          volumeMounts:
            # With subPath, a key that is added to the Secret would not reach the pod.
            - { name: keyring, mountPath: /etc/tierlog-keyring, readOnly: true }
      volumes:
        - name: keyring
          secret: { secretName: tierlog-keyring, defaultMode: 0440 }
