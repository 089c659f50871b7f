# Strimzi has no field for a sidecar, so tierlog runs in a pod beside each broker's.
# Copy broker-0.yaml for each node id. Here the cluster is my-cluster and the node pool is broker.
# With JBOD, mount each claim (data-<volume id>-<pod>) and repeat --log-dir.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [broker-0.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-strimzi
    files: [tierlog.yaml]
