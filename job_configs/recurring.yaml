# Each `submit train` picks its batch size from what the earlier runs cost, and stops at the target.
name: nightly-dense
image: tensorflow
args: [--model-type=Dense, --data-name=fashion-mnist, --epochs=20]
timeout: 30m
recurring:
  flag: hpo-batch-size
  batch_sizes: [16, 32, 64, 128, 256, 512, 1024]
  default: 32
  metric: hpo_accuracy
  target: 0.87
