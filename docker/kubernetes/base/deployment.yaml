apiVersion: apps/v1
kind: Deployment
metadata:
  name: tombola
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: tombola
  progressDeadlineSeconds: 3600
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Longer than --drain-delay and --drain-timeout together.
      terminationGracePeriodSeconds: 140
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: models
          emptyDir: {}

      # The download happens here, so that its length does not count against the start-up probe.
      initContainers:
        - name: pull
          image: &image tombola
          command: [tini, --, tombola, pull]
          args:
            - &model HuggingFaceTB/SmolLM2-360M-Instruct
            # Name a commit, or pods that start on different days may serve different weights.
            - &revision --revision=main
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: tombola, key: hf-token, optional: true }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { cpu: "1", memory: 512Mi }
          volumeMounts: &mounts
            - { name: models, mountPath: /models }
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]

      containers:
        - name: tombola
          image: *image
          args:
            - *model
            - *revision
            # Requests still arrive while the news that the pod is leaving spreads to every node.
            - --drain-delay=10
            - --drain-timeout=120
            - --log-format=json
          env:
            - { name: HF_HUB_OFFLINE, value: "1" }
            - name: TOMBOLA_API_KEY
              valueFrom:
                secretKeyRef: { name: tombola, key: api-key }
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { cpu: "4", memory: 8Gi }
          volumeMounts: *mounts
          securityContext: *unprivileged

          # The port opens once the model has loaded.
          startupProbe:
            httpGet: &health { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 120
          readinessProbe:
            httpGet: *health
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          # /health fails during a drain as well as a stall, so this waits for longer than any drain.
          livenessProbe:
            httpGet: *health
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 16
