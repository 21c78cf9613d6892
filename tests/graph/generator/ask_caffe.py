"""Run by Caffe's own Python (3.6): reads one net per line of JSON, and prints Caffe's answer.

A failed check aborts the process, so each net is loaded in a fork.
"""

import fcntl
import json
import os
import re
import resource
import signal
import sys
import tempfile

os.environ.update(GLOG_logtostderr="1", GLOG_minloglevel="0", OPENBLAS_NUM_THREADS="1")

import caffe

MEMORY_LIMIT = 2 * 2**30
SECONDS = 5


def report(**answer):
    os.write(1, f"\nANSWER {json.dumps(answer)}\n".encode())  # In one piece, as threads log too.


def load_and_run(case, path):
    """Reports after each stage that it survives."""
    phase = getattr(caffe, case["phase"])
    net = caffe.Net(path, phase, level=case["level"], stages=case["stages"])
    named = set(re.findall(r'top: "(.*?)"', case["net"]))
    blobs = {name: list(blob.shape) for name, blob in net.blobs.items() if name in named}
    params = [list(blob.shape) for layer in net.layers for blob in layer.blobs]
    report(reached="load", blobs=blobs, params=params)
    if case["run"]:
        net._forward(0, len(net.layers) - 1)
        report(reached="forward")
        net._backward(len(net.layers) - 1, 0)
        report(reached="backward")
    os._exit(0)  # Before the net is destroyed, which waits for its data threads.


def ask(case):
    with tempfile.NamedTemporaryFile("w") as file, tempfile.TemporaryFile() as output:
        file.write(case["net"])
        file.flush()
        if os.fork() == 0:
            try:
                fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
                signal.alarm(SECONDS)
                load_and_run(case, file.name)
            except Exception as error:
                print("\nF0] " + repr(error), flush=True)
            finally:
                os._exit(1)
        status = os.wait()[1]
        output.seek(0)
        log = output.read().decode(errors="replace")
    answer = {"reached": None}
    for line in re.findall(r"^ANSWER (.*)", log, re.M):
        answer.update(json.loads(line))
    if status:
        failure = re.search(r"^F\d.*?\] (.*)", log, re.M)
        answer["failure"] = failure.group(1)[:120] if failure else f"signal {status & 127}"
    if answer["reached"]:
        answer["backward"] = re.findall(r"\] (l\d+) needs backward", log)[::-1]
    return answer


if __name__ == "__main__":
    for request in sys.stdin.readlines():
        print(json.dumps(ask(json.loads(request))), flush=True)
