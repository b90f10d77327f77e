"""Tune `nuclei` from poor parameters on half of the images, beside Optuna's TPE at equal wall time."""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import imgpipe
from benchmarks.data import data_path
from benchmarks.timing import timed
from imgpipe.compute.threads import THREADS_VARIABLE, process_threads
from imgpipe.engine.trials import Trial, TrialJob
from imgpipe.engine.work import Seat
from imgpipe.pipeline import load_pipeline
from imgpipe.pipeline.tunables import Choices
from imgpipe.tuning.labelled import LabelledCases, find_labelled, split
from imgpipe.tuning.scoring import Scoring
from imgpipe.tuning.search import Effort, as_number
from imgpipe.tuning.target import target_of

POOR = {
    "smooth.sigma": "55%",
    "flat.radius": "100%",
    "inside.method": "otsu",
    "trimmed.factor": 0.68,
    "parted.factor": 1.08,
    "hills.sigma": "3%",
    "seeds.prominence": "0.2%",
    "nuclei.min_radius": "80%",
}
Figures = tuple[float, float, int]  # F1 on the half tuned on and on the other, and the candidates tried


def swarm(method: str, particles: int, seed: int, seconds: float | None) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        files = data_path("nuclei/images"), data_path("nuclei/masks"), Path(folder, "tuned.yaml")
        options: dict[str, Any] = {"method": method, "particles": particles, "seed": seed, "seconds": seconds}
        tuned = imgpipe.tune("nuclei", *files, params=POOR, holdout=0.5, progress=False, **options)
    assert tuned.held_out
    return tuned.training.after.mean, tuned.held_out.after.mean, tuned.evaluations


def trial_job() -> tuple[TrialJob, list[str]]:
    """TPE gets imgpipe's own evaluator, cache and scoring."""
    target = target_of(load_pipeline("nuclei", POOR), None, [["image"]])
    cases = find_labelled(target, [data_path("nuclei/images")], data_path("nuclei/masks"), {}, None)
    return TrialJob(target, LabelledCases(target, cases, Scoring("f1"))), list(cases)


def f1_of(job: TrialJob, cases: list[str], values: dict[str, Any]) -> float:
    tunables = job.pipeline.tunables
    changes = {k: v if isinstance(tunables[k], Choices) else tunables[k].plain(v) for k, v in values.items()}
    return mean(as_number(job.run(Trial(case, changes), Seat(lambda voxels: "cpu"))) for case in cases)


def tpe_study(journal: str, seed: int) -> Any:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage, sampler = JournalStorage(JournalFileBackend(journal)), optuna.samplers.TPESampler(seed=seed)
    options = {"study_name": "nuclei", "direction": "maximize", "load_if_exists": True}
    return optuna.create_study(storage=storage, sampler=sampler, **options)


def tpe_process(journal: str, seed: int, seconds: float, number: int) -> None:
    job, names = trial_job()

    def objective(trial: Any) -> float:
        values = {
            name: trial.suggest_categorical(name, each.values)
            if isinstance(each, Choices)
            else trial.suggest_float(name, each.low, each.high, log=each.log)
            for name, each in job.pipeline.tunables.items()
        }
        return f1_of(job, split(names, 0.5, seed)[0], values)

    tpe_study(journal, 100 * seed + number).optimize(objective, timeout=seconds)


def tpe(seed: int, seconds: float) -> Figures:
    """With a process for each core. Their start-up is not counted, though the swarm's is."""
    cores = process_threads()
    with tempfile.TemporaryDirectory() as folder:
        study = tpe_study(journal := f"{folder}/journal", seed)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(cores, context, take_one_thread) as pool:
            list(pool.map(partial(tpe_process, journal, seed, seconds), range(cores)))
        job, names = trial_job()
        return study.best_value, f1_of(job, split(names, 0.5, seed)[1], study.best_params), len(study.trials)


def take_one_thread() -> None:
    os.environ[THREADS_VARIABLE] = "1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seeds", type=int, default=6)
    arguments = parser.parse_args()
    job, names = trial_job()
    print(f"Untuned: {f1_of(job, names, {}):.3f}")
    seconds, figures = timed(partial(swarm, Effort.method, Effort.particles, 0, None))
    print(f"The default budget: {figures[0]:.3f} tuned on, {figures[1]:.3f} held out, in {seconds:.0f} s")
    searches = {name: partial(swarm, name, Effort.particles) for name in ("pso", "apso", "alc")} | {
        "TPE": tpe
    }
    runs: dict[str, list[Figures]] = {name: [] for name in searches}
    for seed in range(arguments.seeds):
        for name, search in searches.items():
            runs[name].append(search(seed, arguments.seconds))
    for name, found in runs.items():
        tuned_on, held_out, tried = map(mean, zip(*found, strict=True))
        print(f"{name:5} tuned on {tuned_on:.4f}, held out {held_out:.4f}, {tried:.0f} candidates")
        print("      held out by seed:", *(f"{each[1]:.3f}" for each in found))


if __name__ == "__main__":
    main()
