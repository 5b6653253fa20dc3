"""Evaluating a piece at a time: the session, and the prompt and notebook magic around it."""

ENGINES = ("auto", "interp", "vm", "step")
