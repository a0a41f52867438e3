"""Signals, in processes of their own."""

import pytest

import opgraph as og


def test_ctrl_c_stops_a_loop_between_whole_steps_and_leaves_the_workspace_usable(python):
    code = """
        import signal
        import numpy as np
        import opgraph as og

        net, ws = og.Net(), og.Workspace(seed=0, threads=2)
        for name in ("first", "second"):
            net.Linear(net.state(name, (500, 500)), name, alpha=1, beta=1)
            net.MatMul([name, name], name + "_squared")
        ws.run(net.init)
        step = ws.compile(net, ["first_squared", "second_squared"])
        step()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in np.linspace(0.001, 0.03, 20):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    step()
            except KeyboardInterrupt:
                count = ws["first"][0, 0]
                assert (ws["first"] == count).all() and (ws["second"] == count).all()
                assert np.allclose(step()[1], 500 * (count + 1) ** 2)
        print("usable")
    """
    assert python(code) == "usable\n"


@pytest.mark.parametrize("suffix", [".safetensors", ".onnx"])
def test_a_kill_during_save_leaves_the_old_file(suffix, python, tmp_path):
    """The file-size limit kills the process in the middle of its write."""
    path = tmp_path / f"model{suffix}"
    code = f"""
        import os, resource, signal
        import opgraph as og
        from tests.support.nets import trainer

        net, ws, _ = trainer()
        og.save({str(path)!r}, net, ws)
        if not os.fork():
            ws["hidden_b"] += 1
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
            og.save({str(path)!r}, net, ws)
            os._exit(0)
        print(signal.Signals(os.WTERMSIG(os.wait()[1])).name)
    """
    assert python(code) == "SIGXFSZ\n"
    assert not og.load(path)[1]["hidden_b"].any()
