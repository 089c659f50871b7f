# Applies prune-rules daily, so that no broker's pod holds the right to delete.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [prune.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-prune
    files: [tierlog.yaml]
