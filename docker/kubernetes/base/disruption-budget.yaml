apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tombola
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tombola
