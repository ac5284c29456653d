"""The drivers that come with kubedevice, and the loading of anyone else's.

`fake` makes up GPUs, `host` offers a node's own devices from a config file, `nvidia` offers real GPUs, and `standin`
plays any driver whose slices are in a dump. `loading` turns the value of `--driver` into a driver, with `options`
for its constructor and `files` for a .py file. `survey` lists a driver's devices without a cluster.
"""
