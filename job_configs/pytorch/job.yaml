# A plain PyTorch script, on two machines with torchrun. It knows nothing of this tool or of Vertex.
name: pytorch
base_image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
command: [torchrun]
args:
  # Vertex sets these variables on each machine, and so does a rehearsal.
  - --nnodes=$(WORLD_SIZE)
  - --node-rank=$(RANK)
  - --master-addr=$(MASTER_ADDR)
  - --master-port=$(MASTER_PORT)
  - --nproc-per-node=1
  - train.py
workers: 1
machine: g2-standard-4
accelerator: L4
timeout: 20m
metrics:
  accuracy: {pattern: 'epoch (?P<step>\d+): .*accuracy (?P<value>\S+)'}
  loss: {pattern: 'epoch (?P<step>\d+): loss (?P<value>\S+)'}
outputs: [model.pt]
search:
  metric: accuracy
  max_trials: 4
  parameters:
    rate: {type: double, min: 1e-3, max: 0.1, scale: log}
    width: {type: integer, min: 32, max: 256, step: 32}
    batch-norm: {type: switch}
