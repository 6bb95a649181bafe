# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://sentence-transformers/all-MiniLM-L6-v2
source: measured
note: on 1 core of AMD EPYC, fitted to the server's metrics on 2026-12-25; 18 levels, typical error 8%
scheduler: dynamic
cost:
  fixed: 0.01232
  perRow: 0.0
  perToken: 0.0004854
  perContextToken: 0.0
maxBatchSize: 64
maxBatchTokens: 1024
maxContextTokens: 256
kvCacheTokens: 0
overhead: 0.007381
jitter: 0.115
deviceShare: 0.997
maxInstances: 1
promptTokens: 64
outputTokens: 0
