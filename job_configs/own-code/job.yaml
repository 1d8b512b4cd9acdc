# Any argparse and hypertune script runs as it is.
name: own-code
image: cpu
source: .
command: [python, -m, trainer.task]
machine: e2-standard-4
timeout: 10m
search:
  metric: loss
  goal: minimize
  max_trials: 8
  parallel_trials: 2
  parameters:
    learning-rate: {type: double, min: 1e-3, max: 0.5, scale: log}
