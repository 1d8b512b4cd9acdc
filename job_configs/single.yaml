# One run, no search, no GPU: a CustomJob on Vertex.
name: airline-once
image: cpu
args: [--model-type=XGBoost, --data-name=airline-sample, --hpo-max-depth=8, --hpo-lr=0.1]
machine: e2-standard-4
timeout: 30m
