from jupyter_client.manager import KernelManager
from support import finished_shards, labels_at, wait_for


def test_a_notebook_s_interrupt_stops_the_work_and_the_next_cell_resumes(long_job, tmp_path):
    output = tmp_path / "out.zarr"
    save = f"volseg.save(volseg.segment({str(long_job.path)!r}, classes=3), {str(output)!r}"
    manager = KernelManager()
    manager.start_kernel()
    kernel = manager.client()
    try:
        kernel.start_channels()
        kernel.wait_for_ready(120)
        request = kernel.execute(f"import volseg; {save}, block=10)")
        wait_for(lambda: finished_shards(output))
        manager.interrupt_kernel()
        while (reply := kernel.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request:
            continue
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert not (output / "label").exists()
        assert kernel.execute(save + ")", reply=True, timeout=120)["content"]["status"] == "ok"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert (labels_at(output) == long_job.labels).all()
