"""What a daemon tells its operators: logs, probes, metrics and traces.

Code records into `histogram` and `tracing`, which load no library. Prometheus is loaded only with `metrics`, and
OpenTelemetry only when `wire.traces` installs a tracer.
"""
