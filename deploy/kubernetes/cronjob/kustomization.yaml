# A nightly offload in place of a sidecar. Make one for each broker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [offload.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-offload
    files: [tierlog.yaml]
