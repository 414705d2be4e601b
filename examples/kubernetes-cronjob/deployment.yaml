apiVersion: v1
kind: ConfigMap
metadata:
  name: pg-drain-worker
data:
  pg-drain.config.json: |
    {
      "parents": { "sessions": {} },
      "retention": {
        "old_events": { "table": "events", "column": "created_at", "olderThan": "30 days", "schedule": "*/10 * * * *" }
      },
      "http": { "host": "0.0.0.0", "port": 9464 }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pg-drain-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: pg-drain-worker }
  template:
    metadata:
      labels: { app: pg-drain-worker }
    spec:
      # A worker finishes its current batches, and hands the rest over.
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      containers:
        - name: pg-drain
          # Built from the Dockerfile of pg-drain, whose entry point is the command.
          image: registry.example.com/pg-drain:0.3.0
          args: ["worker"]
          workingDir: /etc/pg-drain
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: pg-drain, key: database-url }
          ports:
            - { name: http, containerPort: 9464 }
          # The port opens once the worker has checked its configuration against the database.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 30
          # Also fails on a rejected login. The restart then reads the Secret again.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/pg-drain, readOnly: true }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: config
          configMap: { name: pg-drain-worker }
