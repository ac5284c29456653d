"""The API server's HTTP side: `requests` parses, `handler` dispatches, `watch` streams and `discovery` describes."""
