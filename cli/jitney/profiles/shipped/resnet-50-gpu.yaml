# A cost profile for jitney simulate. Times are seconds.
format: 1
model: hf://microsoft/resnet-50
source: assumed
note: ResNet-50 on a GPU, taken to need 5 ms for 1 image and 20 ms for 32
scheduler: dynamic
cost:
  fixed: 0.004516129
  perRow: 0.000483871
maxBatchSize: 32
