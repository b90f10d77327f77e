"""Uses of `imgpipe.bulk` and `imgpipe.kernel`. Run one as `python -m examples.bitonic_sort`."""
