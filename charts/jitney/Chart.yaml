apiVersion: v2
name: jitney
description: A Kubernetes operator for batched inference. Name a model and a latency objective.
type: application
version: 0.1.0
appVersion: 0.1.0
# The Redis sidecar is a native one.
kubeVersion: ">=1.29.0-0"
