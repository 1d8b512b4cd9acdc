"""Rewrites the JSON Schema of the native config from the job model."""

import json
from pathlib import Path

from submitter.formats import native

if __name__ == "__main__":
    path = Path(__file__).parents[1] / "job_configs/submit.schema.json"
    path.write_text(json.dumps(native.schema(), indent=2) + "\n")
