# Two instances that archive a cluster over the network: see docs/managed-kafka.md.
# You supply the Secret tierlog-kafka, with the key client.properties.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-cluster
    files: [tierlog.yaml]
