"""`imgpipe tune`, on a problem whose answer is known."""

import json
import re
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import imgpipe
from benchmarks.data import dice, nuclei_sample, object_f1
from imgpipe import Image, ImgpipeError
from imgpipe.engine.trials import Example, Trial, TrialJob
from imgpipe.engine.work import Seat
from imgpipe.pipeline import built_in_pipelines, load_pipeline
from imgpipe.pipeline.tunables import Range
from imgpipe.tuning.labelled import split
from imgpipe.tuning.one_image import OneImageSearch
from imgpipe.tuning.scoring import Scoring
from imgpipe.tuning.target import target_of
from tests.cohorts import contents, ending, started, wait_until
from tests.samples import phantom
from tests.writers import ome_zarr

# Squares of 150 are wanted. Specks of 200 and a haze of 100 are not.
PIPELINE = """version: 1
inputs: {image: intensity}
steps:
  first: {use: %s, image: image}  # never tuned
  inside: {use: threshold, image: first, value: 20, invert: false}  # far too low
  pieces: {use: label, mask: inside}
  kept: {use: filter_size, labels: pieces, min_voxels: 1}
outputs: {labels: kept, mask: inside}
tune:
  inside.value: {low: 10, high: 250, log: true}
  inside.invert: [no, yes]
  kept.min_voxels: {low: 1, high: 30}
"""
PLUGIN = """
import os, signal, time, imgpipe

@imgpipe.stage
def own(image: imgpipe.Image, mood: str = "calm") -> imgpipe.Image:
    time.sleep(float(os.environ.get("SLOWNESS", 0)))
    if mood == "lethal":
        os.kill(os.getpid(), signal.SIGKILL)
    return image
"""
TUNE = "tune p.yaml images --truth masks -o t.yaml"


def scene(seed):
    rng, image, truth = (
        np.random.default_rng(seed),
        np.zeros((48, 48), np.uint8),
        np.zeros((48, 48), np.uint8),
    )
    image[:24] = 100
    for label, cell in enumerate(rng.permutation(16)[:9], start=1):
        corner = np.s_[12 * (cell // 4) + 2 :, 12 * (cell % 4) + 2 :]
        side = 4 if label <= 6 else 2
        image[corner][:side, :side] = 150 if label <= 6 else 200
        truth[corner][:side, :side] = label * (label <= 6)
    return image, truth


@pytest.fixture(autouse=True)
def dataset(workplace):
    Path("p.yaml").write_text(PIPELINE % "rescale")
    for number in range(6):
        for folder, array in zip(("images", "masks"), scene(number), strict=True):
            imgpipe.write(array, f"{folder}/s{number}.png")


def tune(pipeline="p.yaml", out="t.yaml", **options):
    return imgpipe.tune(pipeline, "images", "masks", out, **{"evaluations": 60, "progress": False} | options)


@pytest.mark.parametrize("method", ["pso", "apso", "alc"])
def test_it_finds_the_answer_and_writes_a_pipeline_that_gives_it(method, device):
    tuned = tune(method=method, device=device, evaluations=100)
    assert (tuned.metric, tuned.evaluations, len(tuned.held_out.after.scores)) == ("f1", 100, 2)
    assert 100 <= tuned.parameters["inside.value"] < 150
    assert 4 < tuned.parameters["kept.min_voxels"] <= 16
    for case in tuned.held_out.after.scores:
        image, truth = scene(int(case[1]))
        before, after = (imgpipe.run(name, image=image)["labels"].data for name in ("p.yaml", "t.yaml"))
        assert tuned.held_out.before.scores[case] == pytest.approx(object_f1(before, truth))
        assert tuned.held_out.after.scores[case] == object_f1(after, truth) == 1
    numbers = re.compile(r"(value|min_voxels): [\d.]+")
    assert numbers.sub("", Path("t.yaml").read_text()) == numbers.sub("", Path("p.yaml").read_text())


def test_the_command_reports_the_held_out_gain_with_its_interval(command):
    shown = command(f"{TUNE} --holdout 0.5 --evaluations 60 --set kept.renumber=no")
    tuned = tune(out="python.yaml", holdout=0.5, params={"kept.renumber": False})
    assert trials("t.trials.json") == trials("python.trials.json")
    after, before = (list(each.scores.values()) for each in (tuned.held_out.after, tuned.held_out.before))
    low, high = stats.ttest_rel(after, before).confidence_interval()
    line = f"{np.mean(before):.3f} → 1.000. The gain is {(low + high) / 2:+.3f} ± {(high - low) / 2:.3f}"
    assert line in shown
    assert "renumber: false" in Path("t.yaml").read_text()
    page = Path("t.html").read_text()
    assert line in page
    assert (page.count("<svg"), page.count("data:image/jpeg")) == (4, 6)


def test_held_out_images_have_no_say():
    first = tune()
    for case in first.held_out.after.scores:
        imgpipe.write(np.eye(48, dtype=np.uint8), f"masks/{case}.png")
    second = tune()
    assert (second.parameters, second.held_out.after.mean) == (first.parameters, 0)


def test_fixed_steps_run_once_and_no_candidate_twice():
    calls = {"own": 0, "seen": []}

    @imgpipe.stage
    def own(image: Image) -> Image:
        calls["own"] += 1
        return image

    @imgpipe.stage
    def cut(image: Image, level: int = 20, sign: bool = True) -> imgpipe.Mask:
        calls["seen"].append((image.data.tobytes(), level, sign))
        return image.with_data((image.data > level) == sign)

    steps = "{first: {use: own, image: image}, cut: {use: cut, image: first}}"
    block = "{cut.level: {low: 98, high: 101}, cut.sign: [yes, no]}"
    Path("p.yaml").write_text(
        f"version: 1\ninputs: {{image: intensity}}\nsteps: {steps}\noutputs: {{o: cut}}\ntune: {block}"
    )

    image, truth = scene(0)
    best, sentence = OneImageSearch(load_pipeline("p.yaml"), None, "cpu").run(
        {"image": Image(image)}, Image(truth)
    )
    searched = calls["seen"][1:]  # after a first run, which chooses the metric
    assert calls["own"] == 2
    assert len(searched) == len(set(searched)) <= 9
    assert searched[0][1:] == (20, True)
    assert best["cut.level"] >= 100
    assert sentence.startswith(f"Dice {dice(image > 20, truth > 0):.3f} → {dice(image > 100, truth > 0):.3f}")


def test_the_current_parameters_win_a_tie():
    tuned = tune(params={"inside.value": 123.456, "kept.min_voxels": 9}, evaluations=40)
    assert tuned.parameters == {"inside.value": 123.456, "inside.invert": False, "kept.min_voxels": 9}
    assert "No candidate beat the current parameters." in tuned.findings()


def trials(name):
    (search,) = json.loads(Path(name).read_text())["searches"].values()
    return search


def test_any_number_of_workers_and_a_cluster_give_one_answer():
    from distributed import Client

    tune(out="here.yaml", evaluations=50, seed=4)
    tune(out="two.yaml", evaluations=50, seed=4, workers=2)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with Client(processes=False, protocol="tcp://", n_workers=3, threads_per_worker=2, **options) as client:
        tune(out="cluster.yaml", evaluations=50, seed=4, client=client)
    assert trials("here.trials.json") == trials("two.trials.json") == trials("cluster.trials.json")
    assert len({Path(f"{name}.yaml").read_text() for name in ("here", "two", "cluster")}) == 1


def test_an_interrupted_search_resumes_to_the_same_answer(command):
    Path("p.yaml").write_text(PIPELINE % "own" + "  first.mood: [calm, mild]\n")
    Path("own.py").write_text(PLUGIN)
    line, saved = f"{TUNE} --evaluations 60 --plugin own.py --workers 1", 0
    for number, status in (signal.SIGKILL, -9), (signal.SIGINT, 130):
        with started(line, SLOWNESS="0.2") as run:
            wait_until(lambda: Path("t.trials.json").exists() and len(trials("t.trials.json")) > saved)  # noqa: B023
            run.send_signal(number)
            ending(run, status)
        saved = len(trials("t.trials.json"))
        assert not Path("t.yaml").exists()
    assert "Resuming" in command(line)
    command(line.replace("t.yaml", "whole.yaml"))
    assert trials("t.trials.json") == trials("whole.trials.json")
    assert Path("t.yaml").read_text() == Path("whole.yaml").read_text()


def test_a_larger_budget_goes_on_and_stale_scores_are_not_trusted():
    tune(evaluations=17, holdout=0)
    document = json.loads(Path("t.trials.json").read_text())
    assert tune(holdout=0).parameters == tune(out="whole.yaml", holdout=0).parameters
    for scores in next(iter(document["searches"].values())).values():
        scores |= dict.fromkeys(scores, 2.0)
    Path("old.trials.json").write_text(json.dumps(document))
    assert tune(out="old.yaml", holdout=0).training.after.mean == 1


def test_a_time_budget_ends_a_search():
    assert tune(evaluations=None, seconds=0.001).evaluations == 1


def test_failed_trials_rank_last_and_if_all_fail_the_first_cause_is_shown():
    Path("p.yaml").write_text(PIPELINE % "gaussian, sigma: 0" + "  first.sigma: [0, 1 mm]\n")
    tuned = tune()
    assert (tuned.parameters["first.sigma"], tuned.training.after.mean) == (0, 1)
    assert "no voxel size" in Path("t.html").read_text()
    Path("p.yaml").write_text(PIPELINE % "gaussian, sigma: 1 mm")
    with pytest.raises(
        ImgpipeError, match=r"Every candidate failed. The first, on 's\d': Step 'first'.*voxel size"
    ):
        tune(out="none.yaml", evaluations=20)
    assert not Path("none.yaml").exists()


def test_a_candidate_that_kills_its_worker_fails_alone():
    Path("own.py").write_text(PLUGIN)
    Path("p.yaml").write_text((PIPELINE % "own").partition("tune:")[0] + "tune: {first.mood: [calm, lethal]}")
    tuned = imgpipe.tune(
        "p.yaml", "images/s0.png", "masks/s0.png", "t.yaml", plugins=["own.py"], progress=False
    )
    assert (tuned.parameters, tuned.evaluations, tuned.held_out) == ({"first.mood": "calm"}, 2, None)
    assert "Its worker died" in Path("t.html").read_text()


def test_truth_beside_the_images_or_in_a_manifest_and_for_only_some(command):
    for number in range(4):
        Path(f"masks/s{number}.png").rename(f"images/s{number}_seg.png")
    assert "Leaving out 2 images" in command("tune p.yaml images --truth images -o a.yaml --evaluations 30")
    rows = "".join(f"s{n},images/s{n}.png,{f'images/s{n}_seg.png' * (n < 4)}\n" for n in range(6))
    Path("list.csv").write_text(f"case,image,truth\n{rows}")
    command("tune p.yaml list.csv -o b.yaml --evaluations 30")
    assert trials("a.trials.json") == trials("b.trials.json")


def test_a_channel_time_and_level_can_be_picked():
    image, truth = scene(0)
    film = np.zeros((2, 2, 1, 96, 96), np.uint8)
    film[1, 1] = image.repeat(2, 0).repeat(2, 1)
    ome_zarr(film, "film.ome.zarr", levels=2, channels=["GFP", "DAPI"])
    imgpipe.write(truth, "truth.png")
    call = partial(imgpipe.tune, "p.yaml", "film.ome.zarr", "truth.png", "t.yaml", level=1, evaluations=60)
    assert call(channel="DAPI", time=1).training.after.mean == 1
    with pytest.raises(ImgpipeError, match="4 volumes"):
        call(evaluations=1)


def test_an_image_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("imgpipe.tuning.labelled.fits_whole", lambda voxels: False)
    with pytest.raises(ImgpipeError, match=r"s\d\.png: It is too large to tune on"):
        tune()


@pytest.mark.parametrize(("limit", "reads"), [(1 << 20, "abb"), (None, "ab")])
def test_images_are_kept_only_within_a_container_s_limit(monkeypatch, limit, reads):
    monkeypatch.setattr("imgpipe.engine.trials.memory_limit", lambda: limit or 1 << 50)
    monkeypatch.setattr("imgpipe.engine.trials.available_memory", lambda: 1 << 50)
    read, pipeline = [], load_pipeline("p.yaml")
    example = Example({"image": Image(scene(0)[0])}, lambda output: 1.0)
    job = TrialJob(target_of(pipeline, None, [["image"]]), lambda case: read.append(case) or example)
    assert [job.run(Trial(case, {}), Seat(lambda voxels: "cpu")) for case in "abab"] == [1] * 4
    assert "".join(read) == reads


@pytest.mark.parametrize("name", ["truth", "seed", "level", "params"])
def test_an_input_is_never_taken_for_an_option(command, name):
    Path("p.yaml").write_text(
        (PIPELINE % "rescale").replace("intensity", f"intensity, {name}: {{kind: mask, default: inside}}")
    )
    with pytest.raises(ImgpipeError, match=rf"p\.yaml: The input '{name}' has the name of an option"):
        tune(**{name: "masks"} if name != "truth" else {})
    assert name != "truth" or "would be given the answers" in command(TUNE, status=2)


def test_a_name_stays_text_in_the_report():
    for folder in "images", "masks":
        Path(f"{folder}/s0.png").rename(f"{folder}/<i>.png")
    tune(evaluations=5)
    assert "<i>" not in Path("t.html").read_text()


def score(found, truth, kind="labels", names=(), **scoring):
    example = Scoring(**scoring).example({}, Image(np.array(truth), kind="labels"))
    return example.score(Image(np.array(found, bool if kind == "mask" else np.int32), kind=kind, names=names))


def test_scores_with_partly_labelled_truth():
    found = [[1, 1, 0, 2, 2, 0, 3, 3]]
    assert score(found, [[5, 5, 0, 0, 0, 0, 0, 0]], metric="f1") == 2 / 4
    assert score(found, [[5, 5, 0, 0, 0, 0, 0, 0]], metric="f1", unlabelled=0) == 1
    assert score(found, [[5, 5, 0, 0, 0, 0, 9, 9]], metric="f1", unlabelled=9) == 2 / 3
    assert score(found, [[5, 5, 0, 0, 0, 0, -1, -1]], metric="f1") == 2 / 3
    assert score([[1] * 8], [[5, 5, 0, 0, 0, 0, 0, 0]], metric="f1", unlabelled=0) == 0
    assert score(found, [[255, 255, 0, 255, 255, 0, 255, 255]], metric="f1") == 1
    assert score(found, [[1, 0, 0, 1, 9, 9, 9, 9]], "mask", metric="dice", unlabelled=9) == 4 / 5
    assert score(found, [[1, 0, 0, 2, 2, 0, 0, 0]], metric="dice", unlabelled=0) == 1
    assert score(found, [[1, 0, 0, 2, 2, 8, 3, 3]], names=("a", "b", "c"), metric="dice") == pytest.approx(
        8 / 9
    )
    with pytest.raises(ImgpipeError, match="marks no background"):
        score(found, [[1, 1, 0, 0, 0, 0, 0, 0]], metric="dice", unlabelled=0)


@pytest.mark.parametrize("metric", ["dice", "f1"])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("slices", [[10], [6, 11, 15]])
def test_only_the_labelled_slices_count(metric, axis, slices):
    ball = ((np.indices((20, 20, 20)) - 10) ** 2).sum(0) < 50
    sparse = np.zeros_like(ball, np.uint8)
    np.moveaxis(sparse, axis, 0)[slices] = np.moveaxis(ball, axis, 0)[slices]
    assert score(ball, sparse, "mask", metric=metric, unlabelled="slices") == 1
    assert score(ball, sparse, "mask", metric=metric) < 0.6


def test_the_built_in_pipelines_can_be_tuned(device):
    scan, mask, truth = phantom()
    for name, image in {"scan": scan, "mask": mask, "truth": scan.with_data(truth)}.items():
        imgpipe.write(image, f"{name}.nii")
    options = {"evaluations": 14, "progress": False, "device": device}
    tuned = imgpipe.tune("brain-tissue", "scan.nii", "truth.nii", "brain.yaml", mask="mask.nii", **options)
    assert (tuned.metric, tuned.training.after.mean) == ("dice", 1)
    for name, array in zip(("cells", "cells-truth"), nuclei_sample(), strict=True):
        imgpipe.write(array[:200, :200], f"{name}.tif")
    tuned = imgpipe.tune(
        "nuclei", "cells.tif", "cells-truth.tif", "cells.yaml", params={"trimmed.factor": 0.7}, **options
    )
    assert tuned.training.gain > 0.1
    for pipeline in map(load_pipeline, built_in_pipelines()):
        assert pipeline.tunables or "glyphs" in pipeline.inputs  # which gives no labels to score
        assert all(
            each.place_of(pipeline.plain_parameters()[key]) is not None
            for key, each in pipeline.tunables.items()
        )


@given(st.floats(1e-9, 1e6), st.floats(1.001, 1e6), st.booleans(), st.booleans(), st.floats(0, 1))
def test_a_value_stays_in_its_range_and_near_its_place(low, ratio, log, whole, place):
    low, high = (int(low) + 1, int(low * ratio) + 2) if whole else (low, low * ratio)
    tunable = Range(low, high, log, whole, None)
    value = tunable.value_at(place)
    assert low <= value <= high
    assert isinstance(value, int) == whole
    assert whole or tunable.place_of(value) == pytest.approx(place, abs=0.01)


@given(st.integers(1, 40), st.floats(0, 0.99), st.integers(0, 9))
def test_a_split_leaves_something_to_tune_on(count, share, seed):
    names = list(map(str, range(count)))
    training, held_out = split(names, share, seed)
    assert sorted(training + held_out) == sorted(names)
    assert training
    assert bool(held_out) == (share > 0 and count > 1)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        (TUNE.replace("t.yaml", "p.yaml"), 2, "It is an input"),
        (TUNE.replace("t.yaml", "mine.yaml"), 2, "mine.yaml will not be replaced"),
        (TUNE.replace("t.yaml", "out"), 2, "must end in .yaml"),
        (TUNE.replace("p.yaml", "mine.yaml"), 2, "names nothing to tune"),
        (TUNE.replace("--truth masks", ""), 2, "--truth"),
        (TUNE.replace("masks", "images/s0.png/x"), 2, "No such file"),
        (TUNE.replace("masks", "small"), 1, "s3.png: It lies on another grid"),
        (TUNE.replace("masks", "colour"), 1, "s3.png: It holds 3 channels"),
        (TUNE.replace("masks", "blank") + " --unlabelled 0", 1, "s3.png: Nothing in it is labelled"),
        (f"{TUNE} --output lables", 2, "Did you mean 'labels'"),
        (f"{TUNE} --holdout 30", 2, "below 1"),
        (f"{TUNE} --evaluations 0", 2, "from 1 up"),
        (f"{TUNE} --seconds 0", 2, "above 0"),
        (f"{TUNE} --unlabelled some", 2, "unlabelled"),
    ],
)
def test_a_wrong_call_changes_nothing(command, line, status, cause):
    Path("mine.yaml").write_text((PIPELINE % "rescale").partition("tune:")[0])
    imgpipe.write(np.eye(9, dtype=np.uint8), "small/s3.png")
    imgpipe.write(Image(np.uint8(np.indices((3, 48, 48))[0]), axes=("channel", "y", "x")), "colour/s3.png")
    imgpipe.write(np.zeros((48, 48), np.uint8), "blank/s3.png")
    before = contents(".")
    assert cause in command(line, status=status)
    assert contents(".") == before


def test_an_edited_result_is_not_replaced():
    tune(evaluations=5)
    Path("t.yaml").write_text(edited := Path("t.yaml").read_text() + "# mine\n")
    with pytest.raises(ImgpipeError, match="has been edited"):
        tune()
    assert Path("t.yaml").read_text() == edited


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{low: 0, high: 9, log: true}", "start above 0"),
        ("{low: 1, high: 9, log: maybe}", "true or false"),
        ("{low: 1 mm, high: 9}", "one unit"),
        ("{low: 9, high: 1}", "'low' below 'high'"),
        ("[5%]", "needs `scale"),
        ("[]", "must hold"),
    ],
)
def test_a_wrong_range_names_its_line(entry, cause):
    Path("p.yaml").write_text(PIPELINE % "gaussian" + f"  first.sigma: {entry}\n")
    with pytest.raises(ImgpipeError, match=f"line 13: .*{cause}"):
        load_pipeline("p.yaml")
