apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: tombola, newName: tombola, newTag: cpu }
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tombola
      spec:
        template:
          spec:
            containers:
              - name: tombola
                # The server sizes its threads and its cache from the limits. A step waits for its slowest thread, so
                # the requests equal them.
                resources:
                  requests: { cpu: "8", memory: 16Gi }
                  limits: { cpu: "8", memory: 16Gi }
