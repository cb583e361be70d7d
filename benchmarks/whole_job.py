"""From photos to a saved swap through the Python API, in a process of its own. It does not need nerfstudio."""

from pathlib import Path

from benchmarks.loading import held_out_psnr
from benchmarks.processes import run_command
from benchmarks.timing import Results

_JOB = """
import sys
import threedswap_ns as ts
from threedswap_ns.process import tune_process

tune_process()
capture, reference, segmenter, device, output = sys.argv[1:]
ts.reconstruct(capture, segmenter=segmenter, device=device).swap(reference).save(output)
"""


def whole_job(data: Path, work: Path, segmenter: str, device: str) -> Results:
    """Its time from start to exit, and its PSNR without the edit."""
    name, inputs = f"bear_{device}", (data / "scenes/bear", data / "references/bear_moss.png")
    finished = run_command("python", "-c", _JOB, *inputs, segmenter, device, work / name)
    return finished.as_results(name) | held_out_psnr(name, work / name)
