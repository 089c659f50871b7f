# Strimzi has no field for a sidecar, so tierlog runs in a pod beside each broker's.
# Copy broker-0.yaml for each node id. Here the cluster is my-cluster and the node pool is broker.
# Its storage is of type jbod, with one volume of id 0. For each further volume, mount its
# claim (data-<volume id>-<pod>) and repeat --log-dir. With type persistent-claim, the claim is data-<pod>.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [broker-0.yaml]
images:
  - name: tierlog
    newName: registry.example.com/tierlog # where you pushed deploy/Dockerfile's image
configMapGenerator:
  - name: tierlog-strimzi
    files: [tierlog.yaml]
