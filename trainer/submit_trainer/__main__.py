"""`submit-trainer`: the entry point of the images."""

import importlib
import sys

from submit_trainer.runtime import gpus, imports
from submit_trainer.runtime.errors import TrainerError
from submit_trainer.training import flags


def main() -> None:
    try:
        options = flags.parse(sys.argv[1:])
        model = flags.MODELS[options.model_type]
        if options.compute_type == "CPU" or not gpus.attached():
            imports.hide(*model.hidden_imports)
        importlib.import_module(model.module).train(options)
    except TrainerError as error:
        print(f"submit-trainer: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
