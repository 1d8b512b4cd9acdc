"""What the requests to Google and the code that sends them share."""

from typing import Any

RUN_LABEL = "submit-id"  # marks each Vertex job with the id of the run that made it
RENTAL_LABEL = "submit-packed"  # a packed job's, with 1, and one more each time that it is resumed
TRIAL_LABEL = "submit-trial"  # and a steered trial's with its number and its attempt's, as in 3-1
Body = dict[str, Any]  # JSON, as Google's REST APIs take it
