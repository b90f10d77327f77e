"""Every stage and built-in pipeline, on inputs that nothing was tuned to, beside its fastest peer."""
