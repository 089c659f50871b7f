# The gateway, for an encrypted archive. It also needs the keyring in a Secret:
#   kubectl create secret generic tierlog-keyring --from-file=keyring.txt
# A sidecar, a proxy or a repack job takes the parts of keyring.yaml in the same way.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gateway]
patches:
  - path: keyring.yaml
