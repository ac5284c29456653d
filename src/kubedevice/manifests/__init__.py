"""Reads the user's YAML and JSON files, and says on which line anything is wrong.

`files` finds the files and decodes them to text. `documents` parses that into plain values, and `loader` makes
typed, validated Kubernetes objects of those. Config files, which have schemas of their own, stop at
`documents.load_config`. Parsing keeps no positions: only when there is something to report does `findings` go
through the text again for its line.
"""
