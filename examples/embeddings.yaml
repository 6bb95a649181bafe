# A sentence embedder at /v1/embeddings, with dynamic batching.
apiVersion: jitney.dev/v1alpha1
kind: BatchedModel
metadata:
  name: embeddings
spec:
  model:
    uri: hf://sentence-transformers/all-MiniLM-L6-v2
  objective:
    latency: 250ms
  batching:
    maxBatchSize: 64
    maxQueueDelay: 20ms
  scaling:
    maxReplicas: 2
