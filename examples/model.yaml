# A chat model behind the OpenAI API, with continuous batching and a semantic cache.
apiVersion: jitney.dev/v1alpha1
kind: BatchedModel
metadata:
  name: chat
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  # Loose enough for a CPU to meet. On a GPU, ask for far less.
  objective:
    timeToFirstToken: 2s
    timePerOutputToken: 300ms
  scaling:
    minReplicas: 1
    maxReplicas: 2
  cache:
    mode: semantic
