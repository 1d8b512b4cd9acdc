# Boosted trees on a V100.
name: airline-boosting
image: rapids
args: [--model-type=XGBoost, --data-name=airline-sample, --hpo-num-boost-round=400]
machine: n1-standard-8
accelerator: V100
timeout: 30m
search:
  metric: hpo_accuracy
  max_trials: 30
  parallel_trials: 2
  early_stopping: true
  parameters:
    hpo-max-depth: {type: integer, min: 4, max: 14}
    hpo-lr: {type: double, min: 0.02, max: 0.5, scale: log}
    hpo-lambda: {type: double, min: 0.1, max: 100, scale: log}
