"""Segment a volume on a Dask cluster: worker processes on this machine, or SLURM jobs.

    python cluster.py scan.zarr labels.zarr --classes 3
    python cluster.py scan.zarr labels.zarr --classes 3 --slurm --workers 40 --cores 8 --queue cpu

Needs volseg's extra [cluster]. If the run is cut short, the same command resumes it.
"""

import argparse
import os
import sys

from distributed import Client, LocalCluster

import volseg

# With Dask's own setting, glibc returns every freed array to the system, and a third of a worker's
# time goes on page faults. These let each thread keep up to 64 MB.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def start_cluster(options: argparse.Namespace):
    allocator = {name: os.environ.get(name, value) for name, value in ALLOCATOR.items()}
    if not options.slurm:
        os.environ.update(allocator)
        return LocalCluster(
            n_workers=options.workers,
            threads_per_worker=options.cores,
            memory_limit=options.memory,
            host="127.0.0.1",
            dashboard_address=options.dashboard,
        )
    from dask_jobqueue import SLURMCluster

    cluster = SLURMCluster(
        cores=options.cores,
        processes=1,
        memory=options.memory,
        queue=options.queue,
        account=options.account,
        walltime=options.walltime,
        interface=options.interface,
        job_script_prologue=[f"export {name}={value}" for name, value in allocator.items()],
        scheduler_options={"dashboard_address": options.dashboard},
    )
    cluster.scale(jobs=options.workers)
    return cluster


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("image")
    parser.add_argument("output")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--mask", help="a file, or the word cylinder")
    parser.add_argument("--workers", type=int, default=2, help="processes, or SLURM jobs")
    parser.add_argument("--cores", type=int, default=1, help="of each worker")
    parser.add_argument("--memory", default="4GB", help="of each worker")
    parser.add_argument("--dashboard", default="127.0.0.1:8787", help="the address to serve it at")
    parser.add_argument("--slurm", action="store_true")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--walltime", default="12:00:00")
    parser.add_argument("--interface", help="the nodes' network, such as ib0")
    options = parser.parse_args()
    try:
        image = volseg.open(options.image)
        with start_cluster(options) as cluster, Client(cluster) as client:
            print(f"Dashboard: {client.dashboard_link}", flush=True)
            result = volseg.segment(
                image, classes=options.classes, mask=options.mask, progress=True
            )
            volseg.save(result, options.output, progress=True)
    except volseg.InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":  # Worker processes import this file.
    main()
