"""A job on two hosts, which are network namespaces joined by one cable."""

import json
import os
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import graphcell as gc
from graphcell import context, nn
from graphcell.parallel import current_job, plan
from graphcell.parallel.processes import _mpiexec
from tests.parallel.networks import MLP, floats, integers, training_step

ADDRESSES = ("10.0.0.1", "10.0.0.2")  # they exist only inside the two namespaces
X, LABELS = floats(8, 16), integers(8, below=8)


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """The namespace of each address."""
    names = {address: f"graphcell-{uuid.uuid4().hex[:12]}" for address in ADDRESSES}
    first, second = names.values()
    with ExitStack() as stack:
        try:
            for name in names.values():
                ip("netns", "add", name)
                stack.callback(ip, "netns", "delete", name)
            ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", second)
            ip("netns", "exec", first, "true")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("this machine does not allow network namespaces")
        for address, name in names.items():
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for link in ("lo", "cable"):
                ip("-n", name, "link", "set", link, "up")
        yield names


def bytes_on_the_cable():
    current_job().barrier()
    return int(Path("/sys/class/net/cable/statistics/tx_bytes").read_text())


def new_step():
    gc.set_seed(0)
    net = MLP(hidden=4096)
    return net, training_step(net, lambda weights: nn.SGD(weights, 0.01)).set_auto_parallel()


def be_a_rank(folder):
    job = current_job()
    context.set_auto_parallel_context(parallel_mode="semi_auto_parallel")
    (net, step), share = new_step(), slice(4 * job.rank, 4 * job.rank + 4)
    step(X[share], LABELS[share])
    before = bytes_on_the_cable()
    step(X[share], LABELS[share])
    sent = bytes_on_the_cable() - before
    found = {"local_size": job.local_size, "sent": sent, "weight": net.first.weight.tolist()}
    Path(folder, f"{job.rank}.json").write_text(json.dumps(found))


def test_two_hosts_train_as_one_process_and_send_what_the_plan_says(hosts, tmp_path):
    shell = tmp_path / "remote_shell"  # in place of ssh
    cases = " ".join(f"{address}) name={name};;" for address, name in hosts.items())
    enter = 'exec ip netns exec $name sh -c "$*"'
    shell.write_text(f"#!/bin/sh\ncase $1 in {cases} *) exit 1;; esac\nshift\n{enter}\n")
    shell.chmod(0o755)
    mpiexec = [_mpiexec(), "-launcher", "rsh", "-launcher-exec", shell, "-iface", "cable"]
    program = f"from tests.parallel.test_hosts import be_a_rank; be_a_rank({str(tmp_path)!r})"
    subprocess.run(
        ["ip", "netns", "exec", hosts[ADDRESSES[0]], *mpiexec, "-hosts", ",".join(hosts), "-n", "2"]
        + [sys.executable, "-c", program],
        env=os.environ | {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "cable", "MPIEXEC_TIMEOUT": "120"},
        cwd=Path(__file__).parents[2],
        stdin=subprocess.DEVNULL,
        check=True,
    )
    net, step = new_step()
    predicted = plan(step, X, LABELS, devices=2, mode="semi_auto_parallel").bytes_moved
    for _ in range(2):
        step(X, LABELS)
    for rank in range(2):
        found = json.loads((tmp_path / f"{rank}.json").read_text())
        np.testing.assert_allclose(found["weight"], net.first.weight.asnumpy(), atol=1e-6)
        assert found["local_size"] == 1
        assert predicted <= found["sent"] < 1.1 * predicted  # the rest is headers
