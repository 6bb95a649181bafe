# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
source: measured
note: on 1 core of AMD EPYC, fitted to the server's metrics on 2026-12-25; 17 levels, typical error 4%
scheduler: continuous
cost:
  fixed: 0.04997
  perRow: 0.001964
  perToken: 0.003754
  perContextToken: 5.639e-05
maxBatchSize: 16
maxBatchTokens: 256
maxContextTokens: 8192
kvCacheTokens: 131328
overhead: 0.006953
jitter: 0.083
deviceShare: 0.9996
maxInstances: 1
promptTokens: 48
outputTokens: 16
