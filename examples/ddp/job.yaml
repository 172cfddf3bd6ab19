# One process on each of two nodes. PyTorch finds its peers by env://.
name: ddp
command: [python, train.py]
nodes: 2
files: [train.py]
outputs: [metrics.json]
