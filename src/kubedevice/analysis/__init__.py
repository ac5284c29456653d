"""The offline questions, from input to answer: `plan`, `why` and `lint`. Nothing is started, and nothing printed."""
