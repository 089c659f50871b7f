# Merges small extents daily. It deletes the old objects, so it needs the policy iam/pruner.json.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [repack.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-repack
    files: [tierlog.yaml]
