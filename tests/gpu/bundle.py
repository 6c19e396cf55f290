"""Builds the jobs that the checks of this folder run, so that the card's host needs no compiler."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "support"))

from device_jobs import built_job, contract_of, cuda_doubling  # noqa: E402
from exporting import run_of  # noqa: E402

from shoal.contracts import load_contract  # noqa: E402
from shoal.orchestrator.export.writing import export  # noqa: E402

CASES = ("row_sum/tree", "row_sum/atomic", "row_sum/pipeline", "row_sum/tirx_tree", "softmax/three_pass")
CATALOG = ("rmsnorm", "softmax", "matmul")
NEWEST_PTX = (9, 0)  # What the ptxas of CUDA 13.0 reads.


def sound_jobs():
    """Each also has a Plan for its first probe, on which simulator and card are compared."""
    sources = {}
    for case in CASES:
        path = HERE.parent / "cases" / f"{case}.py"
        sources[case.replace("/", "-")] = path.read_text(), load_contract(str(path.parent / "contract.yaml"))
    for contract in map(load_contract, CATALOG):
        sources |= {
            f"{contract.name}-{Path(seed.name).stem}": (seed.source, contract) for seed in contract.seeds
        }
    doubling = contract_of(target="sm_90a", rows=[{"N": 1 << 16}], probes=[{"N": 512}], library_ops=["add"])
    sources |= {path.stem: (path.read_text(), doubling) for path in sorted(HERE.glob("kernels/*.py"))}
    return {f"sound-{name}": built_job(text, one, one.probes[:1]) for name, (text, one) in sources.items()}


def special_jobs():
    small = contract_of(target="sm_90a", rows=[{"N": 1024}])
    counting = "out[i] = (calls[blockIdx.x] == 0 ? 2 : 3) * x[i]; __syncthreads(); calls[blockIdx.x] = 1;"
    return {
        "small": built_job(cuda_doubling(), small),
        "large": built_job(cuda_doubling(), contract_of(target="sm_90a", rows=[{"N": 1 << 22}])),
        "compiled": built_job(cuda_doubling(), contract_of(target="sm_90a", baseline="compile")),
        "hang": built_job(cuda_doubling("while (((volatile float*)x)[0] != 1e30f) {}"), small),
        "illegal": built_job(cuda_doubling("out[i + (1LL << 40)] = 0;"), small),
        "past_end": built_job(cuda_doubling("out[i + 1] = 2 * x[i];"), small),
        "counting": built_job(cuda_doubling(counting, "__device__ int calls[8];"), small),
    }


def export_operators(folder):
    """With no domain, so that they run without a compiler."""
    doubling = contract_of(target="sm_90a", rows=[{"N": 1 << 16}], probes=[{"N": 512}], library_ops=["add"])
    rmsnorm = load_contract("rmsnorm").model_copy(update={"domain": {}})
    kernels = {
        "rmsnorm": (rmsnorm, rmsnorm.seeds[0].source),
        "tensor_map": (doubling, (HERE / "kernels/tensor_map.py").read_text()),
    }
    shutil.rmtree(folder, ignore_errors=True)
    for name, (contract, source) in kernels.items():
        with tempfile.TemporaryDirectory() as run:
            export(run_of(contract, [source], Path(run)), 1, out=folder / name, name="exported", device="sim")


def for_older_tools(job_json):
    """Triton stamps its PTX with the version of its own ptxas, whatever instructions it uses."""

    def capped(found):
        return ".version {}.{}".format(*min(NEWEST_PTX, (int(found[1]), int(found[2]))))

    return re.sub(r"\.version (\d+)\.(\d+)", capped, job_json)


def main(folder):
    jobs = sound_jobs() | special_jobs()
    shutil.rmtree(folder / "wheels", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.json"):
        stale.unlink()
    for name, job in jobs.items():
        (folder / f"{name}.json").write_text(for_older_tools(job.model_dump_json(exclude={"id", "seed"})))
    export_operators(folder / "operators")
    print(f"{len(jobs)} jobs and the exported operators are in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
