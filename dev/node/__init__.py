"""A stand-in for the kubelet and kube-proxy that runs pods as processes. It knows nothing of Jitney."""

NAME = "stand-in"
