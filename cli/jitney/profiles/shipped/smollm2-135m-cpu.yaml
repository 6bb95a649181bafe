# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
source: measured
note: on 1 core of a busy AMD EPYC, fitted to the server's metrics on 2026-12-25; 17 levels, typical error 10%
scheduler: continuous
cost:
  fixed: 0.05258
  perRow: 0.0
  perToken: 0.004765
  perContextToken: 0.0
maxBatchSize: 16
maxBatchTokens: 256
maxContextTokens: 8192
kvCacheTokens: 131328
overhead: 0.01061
jitter: 0.056
deviceShare: 0.9462
maxInstances: 1
promptTokens: 48
outputTokens: 16
