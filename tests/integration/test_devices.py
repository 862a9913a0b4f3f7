"""Several devices, in several processes, give the same results as one device."""

import json
import socket
import subprocess
import sys

import numpy as np

from tests.support import on_several_devices


def test_estimates_on_two_processes_match_one_device(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, on_several_devices.__file__, "3"]
    processes = [
        subprocess.Popen([*command, str(process_index), str(port)], cwd=tmp_path)
        for process_index in (0, 1)
    ]
    try:
        assert [process.wait(120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    outputs = [
        json.loads((tmp_path / f"{process_index}.json").read_text()) for process_index in (0, 1)
    ]
    for process_index, output in enumerate(outputs):
        for name, expected in on_several_devices.compute_estimates(process_index).items():
            np.testing.assert_allclose(output["results"][name], expected, rtol=1e-6, err_msg=name)
    # Each size is (devices, processes). Processes divide the draws only if their rows are equal.
    *distributed, different_rows, local_only, single_device = outputs[0]["group_sizes"]
    assert all(group_size == [3, 2] for group_size in distributed)
    assert [different_rows, local_only, single_device] == [[3, 1], [3, 1], [1, 1]]
