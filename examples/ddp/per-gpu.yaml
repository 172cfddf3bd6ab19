# No launcher: each card gets its own process, log and exit code.
name: ddp-per-gpu
command: [python, train.py]
nodes: 3
gpus: 1
per: gpu
retries: 3
files: [train.py]
outputs: [metrics.json]
