"""Runs the graphs that AOTAutograd makes for ``torch.compile``."""
