"""The mixed load: `supervisor` abuses `worker`s that run `operations`, and `checker` judges their `journal`s.

`archiving` has the operations on transcripts.
"""
