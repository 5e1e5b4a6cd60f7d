apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-bandit-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: stream-bandit-serve}
  template:
    metadata:
      labels: *labels
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # It covers preStop, 15 s for the last requests, and 3 s to publish the last decisions.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: stream-bandit
          args: [serve, --host=0.0.0.0, --port=8000]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          # Neither probe depends on Kafka or Redis staying up: a pod answers from its last snapshot.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5, periodSeconds: 5}
          # Requests still arrive for a moment after the pod is taken out of the Service.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-bandit
spec:
  selector: {app.kubernetes.io/name: stream-bandit-serve}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-bandit-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stream-bandit-serve}
