"""What the requests to Google and the code that sends them share."""

from typing import Any

RUN_LABEL = "submit-id"  # marks each Vertex job with the id of the run that made it
RENTAL_LABEL = "submit-packed"  # a packed job's, with 1, and one more each time that it is resumed
TRIAL_LABEL = "submit-trial"  # and a steered trial's with its number and its attempt's, as in 3-1
PLACE_LABEL = "submit-place"  # the number of the fallback that it runs in, if it does
RECORD_LABEL = "submit-record"  # the run keeps a record in its bucket, so one with none there has been deleted
SCHEDULE_LABEL = "submit-schedule"  # the name of the schedule that started it
RECORD_VARIABLE = "SUBMIT_RECORD"  # in a fallback, the folder that holds the run's record, which stays where it began
ID_FORM = r"[a-z0-9][-a-z0-9]{0,62}"
REGION_FORM = r"[a-z]+(?:-[a-z]+)+\d+"
RESOURCE_FORM = r"projects/([-a-z0-9.:]+)/locations/([-a-z0-9]+)/(?:customJobs|hyperparameterTuningJobs)/\d+"
Body = dict[str, Any]  # JSON, as Google's REST APIs take it
