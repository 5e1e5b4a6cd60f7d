apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-bandit-consume
spec:
  replicas: 2
  # Each pod that comes or goes moves partitions, whose new owner restores what they remember.
  minReadySeconds: 30
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: stream-bandit-consume}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: stream-bandit
          args: [consume, --metrics-host=0.0.0.0, --metrics-port=9100]
          env:
            # Below the container's limit, so that the consumer acts before the kernel does.
            - {name: STREAM_BANDIT_MEMORY_LIMIT, value: 1536MiB}
          ports:
            - {name: metrics, containerPort: 9100}
          resources:
            # docs/sizing.md says how much disk a day's traffic takes.
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 20Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: spill, mountPath: /var/tmp}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
      volumes:
        - {name: spill, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-bandit-consume
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stream-bandit-consume}
