# Kafka and Redis are your own. Create the Secret `stream-bandit` first: docs/deploying.md shows how.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [init.yaml, consume.yaml, serve.yaml]

images:
  - {name: stream-bandit, newTag: 0.2.0}

configMapGenerator:
  - name: stream-bandit
    literals:
      # A full name, since KEDA looks it up from its own namespace.
      - STREAM_BANDIT_KAFKA_BOOTSTRAP=kafka.default.svc.cluster.local:9092
      - STREAM_BANDIT_NAMESPACE=bandit

patches:
  - path: pod.yaml
    target: {kind: Deployment}
  - path: pod.yaml
    target: {kind: Job}
