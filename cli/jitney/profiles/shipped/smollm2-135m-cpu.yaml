# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
source: assumed
note: rough figures for 2 CPU cores
scheduler: continuous
cost: {fixed: 0.025, perRow: 0.001, perToken: 0.002, perContextToken: 0.000005}
maxBatchSize: 32
maxBatchTokens: 256
maxContextTokens: 8192
kvCacheTokens: 32768
promptTokens: 64
outputTokens: 32
