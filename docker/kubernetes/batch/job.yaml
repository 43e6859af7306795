# Answers requests.jsonl on the volume tombola-batch, a shard in each pod. A pod that is replaced resumes its shard.
apiVersion: batch/v1
kind: Job
metadata:
  name: tombola-batch
spec:
  completionMode: Indexed
  completions: 4 # as in --shard below
  parallelism: 4
  backoffLimitPerIndex: 5
  # A shard has one writer at a time.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget, status: "True" }]
      # A mistake on the command line will not mend itself.
      - action: FailJob
        onExitCodes: { operator: In, values: [2] }
  template:
    spec:
      restartPolicy: Never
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
        - name: data
          persistentVolumeClaim: { claimName: tombola-batch }
      containers:
        - name: tombola
          image: tombola
          command: [tini, --, tombola, batch]
          args:
            - HuggingFaceTB/SmolLM2-360M-Instruct
            # Name a commit: a shard is not resumed with other weights.
            - --revision=main
            - --input-file=/data/requests.jsonl
            - --output-file=/data/results-$(SHARD).jsonl
            - --shard=$(SHARD)/4
            - --log-format=json
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: tombola, key: hf-token, optional: true }
          resources:
            requests: { cpu: "8", memory: 16Gi }
            limits: { cpu: "8", memory: 16Gi }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: data, mountPath: /data }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
