import os

import pytest

import opgraph as og
from opgraph.kernels.cpu import host


def version_1(folder, quota):
    return {f"cpu/{folder}cpu.cfs_quota_us": f"{quota}\n", f"cpu/{folder}cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        (version_1("", 300000), 3),
        (version_1("", -1), 64),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "400000 100000\n", "other/cpu.max": "100000 100000\n"}, 4),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, 3),
        ({"own": "0::/a/b\n", "a/b/cpu.max": "800000 100000\n", "cpu.max": "200000 100000\n"}, 2),
        ({"own": "4:cpu,cpuacct:/a/b\n3:cpuset:/\n0::/\n", **version_1("a/b/", -1), **version_1("a/", 500000)}, 5),
        ({"own": "1:cpu:/docker/id/job\n", **version_1("", 800000), **version_1("job/", 200000)}, 2),
        ({"own": "1:cpu:/docker/id\n", **version_1("", 800000)}, 8),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, tmp_path, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "CGROUP", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    assert og.Workspace().threads == threads
