from buckets import bucket, keyless, server  # noqa: F401
