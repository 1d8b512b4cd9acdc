"""Our loop inside one CustomJob. `backend` and `account` are the submitter's side; the rest runs in the image."""
