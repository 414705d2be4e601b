apiVersion: v1
kind: ConfigMap
metadata:
  name: pg-drain
data:
  pg-drain.config.json: |
    {
      "retention": {
        "old_events": { "table": "events", "column": "created_at", "olderThan": "30 days" },
        "expired_sessions": { "table": "sessions", "expiresAt": "expires_at" }
      },
      "throttle": { "rowsPerSecond": 20000 }
    }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: pg-drain-retention
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The next job takes whatever this one leaves, so a retry would gain nothing.
      backoffLimit: 0
      # Past --max-time, which lets the current batch end, and before the next job.
      activeDeadlineSeconds: 590
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: pg-drain
              # Built from the Dockerfile of pg-drain, whose entry point is the command.
              image: registry.example.com/pg-drain:0.3.0
              args: ["retention", "run", "--all", "--max-time", "9m", "--yes", "--json"]
              workingDir: /etc/pg-drain
              env:
                - name: DATABASE_URL
                  valueFrom:
                    secretKeyRef: { name: pg-drain, key: database-url }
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
              configMap: { name: pg-drain }
