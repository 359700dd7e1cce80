"""opstream beside its peers. Run one benchmark with `python -m benchmarks.NAME`, or all with `make bench`."""
