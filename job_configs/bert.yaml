# Fine-tunes bert-base-uncased. The reviews beside this file are a model-written, model-labelled toy set;
# for MRPC or your own text: --set inputs.data-input-path=FOLDER
name: bert
image: tensorflow
args: [--model-type=Bert]
inputs: {data-input-path: reviews.csv}
machine: n1-standard-8
accelerator: T4
spot: true
timeout: 1h
search:
  metric: hpo_accuracy
  algorithm: grid
  max_trials: 2
  parameters:
    hpo-lr: {type: discrete, values: [2e-5, 5e-5]}
