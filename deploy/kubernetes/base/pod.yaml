# What every pod shares. It is patched into the Job and both Deployments.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Service links would add variables that start with STREAM_BANDIT_, and be taken for settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: stream-bandit
          image: stream-bandit
          envFrom:
            - configMapRef: {name: stream-bandit}
            - secretRef: {name: stream-bandit}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
