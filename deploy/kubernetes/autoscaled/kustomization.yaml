# The base, with consumers scaled on their lag. Needs KEDA in the cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../base, scaling.yaml]

patches:
  - target: {kind: Deployment, name: stream-bandit-consume}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
