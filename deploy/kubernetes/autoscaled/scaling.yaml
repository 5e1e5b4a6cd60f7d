apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stream-bandit-consume
spec:
  scaleTargetRef: {name: stream-bandit-consume}
  # Never zero: windows close, and posteriors are fitted, only while a consumer runs.
  minReplicaCount: 2
  # One for each partition of the shuffle topic.
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change restores state, which adds lag of its own. Reacting to that would never settle.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 180
          policies: [{type: Pods, value: 2, periodSeconds: 300}]
        scaleDown:
          stabilizationWindowSeconds: 1800
          policies: [{type: Pods, value: 1, periodSeconds: 900}]
  # The groups are named after STREAM_BANDIT_NAMESPACE. For TLS or SASL, add an authenticationRef to each.
  triggers:
    - type: kafka
      name: route
      metadata:
        bootstrapServersFromEnv: STREAM_BANDIT_KAFKA_BOOTSTRAP
        consumerGroup: bandit.route
        # Events, per consumer.
        lagThreshold: "1000000"
        allowIdleConsumers: "true"
    - type: kafka
      name: join
      metadata:
        bootstrapServersFromEnv: STREAM_BANDIT_KAFKA_BOOTSTRAP
        consumerGroup: bandit.join
        # Batches of events, per consumer.
        lagThreshold: "5000"
