"""From pulses and samples to verdicts: the pipeline, enrolment, evaluation and the gate."""
