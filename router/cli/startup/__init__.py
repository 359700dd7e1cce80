"""Holds only ``sitecustomize``, since ``opstream record`` puts this folder on its program's path."""
