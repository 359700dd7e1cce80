"""Records a PyTorch program as it runs. docs/architecture.md says how the parts fit."""
