apiVersion: v1
kind: Service
metadata:
  name: tombola
spec:
  selector:
    app.kubernetes.io/name: tombola
  ports:
    - { name: http, port: 8000, targetPort: http }
