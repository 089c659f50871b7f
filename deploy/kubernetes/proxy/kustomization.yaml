# Two proxies for the three brokers of ../sidecar, which use neither TLS nor SASL.
# For a cluster that does, see docs/tiering.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [proxy.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-proxy
    files: [tierlog.yaml]
