"""The embedded runtime's side of NRI, as containerd 1.7 has it.

`adaptation` serves the socket, and makes each call to every plugin. `runtime` knows the node's sandboxes and
containers, and which calls their lives bring. `netns` gives a sandbox its network namespace.
"""
