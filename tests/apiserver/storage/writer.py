"""A server on a data directory, in a process of its own. It forks for each line of input, so that it starts at once."""

import asyncio
import os
import sys
from pathlib import Path

from kubedevice.apiserver import ApiServer


async def serve(data, kubeconfig):
    async with ApiServer(data=data) as server:
        server.write_kubeconfig(kubeconfig)
        print(os.getpid(), flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    while sys.stdin.readline():
        if not (child := os.fork()):
            asyncio.run(serve(*map(Path, sys.argv[1:])))
        print("ended by", os.WTERMSIG(os.waitpid(child, 0)[1]), flush=True)
