from stored_runs import thrift  # noqa: F401
