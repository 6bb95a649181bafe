# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://sentence-transformers/all-MiniLM-L6-v2
source: assumed
note: rough figures for 2 CPU cores
scheduler: dynamic
cost: {fixed: 0.003, perToken: 0.00015}
maxBatchSize: 64
maxContextTokens: 256
promptTokens: 64
