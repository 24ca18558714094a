"""Serves the export in the current folder with Ray, and kills a replica. Usage: NODES

Run it only in a network namespace that has nothing but loopback: Ray would reach further.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
from support import wait_until

BIN, URL = Path(sys.executable).parent, "http://127.0.0.1:8080"
CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(path, body=None, token="secret"):
    request = urllib.request.Request(URL + path, body, {"authorization": f"Bearer {token}"})
    try:
        with CLIENT.open(request, timeout=30) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as error:
        return error.code, None
    except OSError:
        return None, None


def replicas():
    """Those that have a worker."""
    titled = (
        p for p in psutil.process_iter(["cmdline"]) if "ServeReplica" in str(p.info["cmdline"])
    )
    return [process for process in titled if len(process.children()) > 1]


def start_two_nodes():
    """Both on loopback, with one CPU each, so that each has one replica."""
    from ray.cluster_utils import Cluster

    subprocess.run([BIN / "ray", "get-auth-token", "--generate"], check=True, capture_output=True)
    with contextlib.chdir("/"):
        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=10**8, include_dashboard=False)
    return cluster


def main(nodes):
    assert [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl"))] == [
        "lo"
    ]
    address = ["--address", start_two_nodes().address] if nodes == 2 else []
    subprocess.Popen([BIN / "serve", "run", "serve.yaml", *address])
    image = Path("../example.png").read_bytes()
    wait_until(lambda: len(replicas()) == 2 and ask("/health")[0] == 200, 200)
    first = ask("/classify", image)
    routes = ("/info", "/metrics", "/openapi.json", "/v1/models", "/v2/models/digits")
    statuses = [ask(path)[0] for path in routes] + [ask("/classify", image, "wrong")[0]]
    raylets = {next(p.pid for p in each.parents() if p.name() == "raylet") for each in replicas()}
    time.sleep(3)  # until the second replica takes requests too
    killed = replicas()[0]
    killed.kill()
    after = [ask("/classify", image) for _ in range(40)]
    wait_until(lambda: len(replicas()) == 2 and killed not in replicas(), 120)
    found = {"first": first, "statuses": statuses, "after": after, "nodes": len(raylets)}
    Path("../found.json").write_text(json.dumps(found))
    os._exit(0)  # which ends every other process of the namespace


if __name__ == "__main__":
    main(int(sys.argv[1]))
