# Frozen: a file as format 1 saved it. Every later Jitney must open it, so never edit it.
format: 1
model: hf://org/chat
source: measured
note: a sample with every field
scheduler: continuous
cost:
  fixed: 0.02
  perRow: 0.001
  perToken: 0.0005
  perContextToken: 2.0e-06
maxBatchSize: 16
maxBatchTokens: 512
maxContextTokens: 2048
kvCacheTokens: 32768
overhead: 0.003
jitter: 0.1
deviceShare: 0.8
maxInstances: 2
promptTokens: 128
outputTokens: 64
