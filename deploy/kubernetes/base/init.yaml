apiVersion: batch/v1
kind: Job
metadata:
  name: stream-bandit-init
spec:
  # A Job cannot be changed, so it goes away in time for the next apply to run it again.
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: stream-bandit
          # Add --start=earliest or --start=latest if your topics already hold events.
          args: [init]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
