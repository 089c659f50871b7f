# Three brokers, each with a sidecar. Needs Kubernetes 1.29 or later.
# For brokers of your own, copy the parts of kafka.yaml that name tierlog.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kafka.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-sidecar
    files: [tierlog.yaml]
