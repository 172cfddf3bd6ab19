# torchrun needs no flags: it starts one worker for each of a node's cards.
name: ddp-torchrun
command: [torchrun, train.py]
nodes: 3
gpus: 1
retries: 3
files: [train.py]
outputs: [metrics.json]
