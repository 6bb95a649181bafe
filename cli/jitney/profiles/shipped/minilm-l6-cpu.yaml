# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://sentence-transformers/all-MiniLM-L6-v2
source: measured
note: on 1 core of a busy AMD EPYC, fitted to the server's metrics on 2026-12-25; 18 levels, typical error 20%
scheduler: dynamic
cost:
  fixed: 0.02359
  perRow: 0.0
  perToken: 0.0005538
  perContextToken: 0.0
maxBatchSize: 64
maxBatchTokens: 1024
maxContextTokens: 256
kvCacheTokens: 0
overhead: 0.01635
jitter: 0.162
deviceShare: 0.7551
maxInstances: 1
promptTokens: 64
outputTokens: 0
