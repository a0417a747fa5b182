"""The steps that plans are made of, as data: a title, and the statements that the step will send."""
