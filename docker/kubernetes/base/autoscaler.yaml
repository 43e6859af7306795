# The metric reaches Kubernetes through prometheus-adapter; docs/deployment.md has its rule.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tombola
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: tombola }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric:
          name: tombola_num_requests_waiting
        target: { type: AverageValue, averageValue: "8" }
  # A replica takes minutes to start, and an empty queue does not say how much room is left. So move by small steps.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 30
      policies:
        - { type: Pods, value: 2, periodSeconds: 120 }
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 300 }
