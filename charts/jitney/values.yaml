# No images are published: build them from the two Dockerfiles, push them to your registry and name them here.
operator:
  image:
    repository: localhost/jitney-operator
    tag: ""  # the chart's appVersion
    pullPolicy: IfNotPresent
  imagePullSecrets: []
  # How long load must stay low before a replica goes, such as 5m. Bursts are remembered four times as
  # long, 20m at most. Empty: a pod's measured start-up time (60s at least), bursts are remembered for
  # 20m, and no replica goes in the first 10m that the operator has watched a model.
  scaleDownAfter: ""
  env: []
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Changing anything below restarts the models that it applies to.
runtime:
  image:
    repository: localhost/jitney-runtime
    # Not tied to appVersion: set it, and upgrading the operator restarts no model.
    tag: 0.1.0
    pullPolicy: IfNotPresent
  # EnvVar objects for every model's runtime container, such as a proxy or HF_ENDPOINT.
  env: []

cache:
  # The semantic cache needs vector sets, which came with Redis 8.
  image: redis:8
