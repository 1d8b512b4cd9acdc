"""The typed description of a job, and the rules and prices that apply to it. No I/O."""
