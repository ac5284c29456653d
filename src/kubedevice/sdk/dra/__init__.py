"""Serves a driver over Dynamic Resource Allocation.

`server` puts the parts together. `registration` keeps the sockets that the kubelet finds, and `service` answers its
prepare and unprepare calls. `binding` sets devices up before their pod is bound, `claim_status` reports on them, and
`recovery` compares the checkpoint with the claims after a reboot or damage.
"""
