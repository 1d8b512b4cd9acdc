"""`submit-trainer`: the entry point of the images."""

import importlib
import sys

from submit_trainer import flags
from submit_trainer.errors import TrainerError


def main() -> None:
    try:
        options = flags.parse(sys.argv[1:])
        importlib.import_module(flags.MODELS[options.model_type].module).train(options)
    except TrainerError as error:
        print(f"submit-trainer: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
