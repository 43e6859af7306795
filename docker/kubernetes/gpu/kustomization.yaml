apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: tombola, newName: tombola, newTag: cuda }
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tombola
      spec:
        strategy:
          # An update needs no spare GPU.
          rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
        template:
          spec:
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            containers:
              - name: tombola
                resources:
                  requests: { nvidia.com/gpu: 1 }
                  limits: { nvidia.com/gpu: 1 }
