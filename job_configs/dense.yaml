# Keras downloads MNIST by name. For your own images: --set inputs.data-input-path=FOLDER
name: mnist-dense
image: tensorflow
args: [--model-type=Dense, --data-name=mnist, --epochs=10]
machine: n1-standard-4
timeout: 30m
search:
  metric: hpo_accuracy
  max_trials: 20
  parallel_trials: 2
  early_stopping: true
  parameters:
    hpo-layers: {type: integer, min: 1, max: 4}
    hpo-units: {type: discrete, values: [64, 128, 256, 512]}
    hpo-lr: {type: double, min: 1e-4, max: 1e-2, scale: log}
    hpo-batch-size: {type: discrete, values: [64, 128, 256]}
