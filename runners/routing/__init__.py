"""Sends each op to the runner that the user's rules name, and moves tensors to where they are needed."""
