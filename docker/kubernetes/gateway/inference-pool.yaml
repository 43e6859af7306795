apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: tombola
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tombola
  targetPorts:
    - number: 8000
  # The picker's Service, which you deploy. Any replica gives the same reply, so without it requests may go anywhere.
  endpointPickerRef:
    name: tombola-epp
    port: { number: 9002 }
    failureMode: FailOpen
