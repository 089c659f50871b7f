# Serves the archive to Kafka clients, over TLS and SASL. It needs two Secrets:
# tierlog-gateway-users, with the key users.yaml, and tierlog-gateway-tls, of type
# kubernetes.io/tls, for the name that tierlog.yaml advertises.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-gateway
    files: [tierlog.yaml]
