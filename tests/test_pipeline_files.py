import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from imgpipe.errors import PipelineError
from imgpipe.pipeline import built_in_pipelines, load_pipeline
from imgpipe.pipeline.document import parse_value
from imgpipe.pipeline.schema import pipeline_schema

CLEAN = """\
version: 1
inputs:
  image: intensity
steps:
  sizes: {use: volumes, labels: classes.labels}
  classes:
    use: fuzzy_cmeans
    image: image
    spatial: 0.001
    bias: false
outputs:
  sizes: sizes
"""


@pytest.fixture
def load(tmp_path):
    def resolved(text, settings=None):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_pipeline(path, settings).plan(["image"]).resolved()

    return resolved


def test_steps_run_in_dependency_order_and_only_if_needed(load):
    plan = load(CLEAN.replace("steps:", "steps:\n  idle: {use: brain_mask, image: image}"))
    assert list(plan["steps"]) == ["classes", "sizes"]
    assert plan["steps"]["classes"].items() >= {"m": 2, "spatial": 0.001, "bias": False}.items()


def test_a_given_input_replaces_its_default():
    pipeline = load_pipeline("brain-tissue")
    assert pipeline.plan(["image"]).resolved()["steps"]["classes"]["mask"] == "brain"
    assert list(pipeline.plan(["image", "mask"]).resolved()["steps"]) == [
        "classes",
        "tissue",
        "volumes",
        "quality",
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "'.001'"),
        CLEAN.replace("false", "no"),
        CLEAN.replace("false", "False  # for now"),
        CLEAN.replace("image: image", "image: [image]\n    mask:"),
        CLEAN.replace("bias: false", "<<: {bias: false, spatial: 9}"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        CLEAN.rstrip(),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
    ],
    ids=range(12),
)
def test_other_ways_to_type_or_save_it(load, text):
    assert load(text) == load(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_no_break_spaces_are_found_in_the_text_and_not_in_its_bytes(load, encoding):
    # In UTF-16, the first two syllables hold the bytes that UTF-8 gives a no-break space.
    text = CLEAN.replace("use: volumes", "use:\N{NO-BREAK SPACE}volumes, note: 스토리")
    assert load(text.encode(encoding))["steps"]["sizes"]["note"] == "스토리"


def test_a_scalar_is_read_by_its_parameter_s_type(load):
    plan = load(CLEAN.replace("use: volumes", "use: volumes, column: no, note: 1e-3"))
    assert plan["steps"]["sizes"].items() >= {"column": "no", "note": "1e-3"}.items()


@pytest.mark.parametrize(
    ("old", "new", "line", "advice"),
    [
        ("fuzzy_cmeans", "fuzy_cmeans", 7, "Did you mean 'fuzzy_cmeans'"),
        ("spatial", "spacial", 9, "Did you mean 'spatial'"),
        ("steps", "Steps", 4, "Did you mean 'steps'"),
        ("intensity", "intesity", 3, "Did you mean 'intensity'"),
        ("image: image", "image: imgae", 8, "Did you mean 'image'"),
        ("classes.labels", "classes.label", 5, "Did you mean 'classes.labels'"),
        ("classes.labels", "classes", 5, "several results"),
        ("classes.labels", "classes.memberships", 5, "the kind labels is needed"),
        ("bias: false", "spatial: 2", 10, "'spatial' is repeated from line 9"),
        ("    bias", "\tbias", 10, "tab here. Use spaces"),
        ("    bias", "     bias", 10, "indentation"),
        ("image: image", "image: classes.corrected", 6, "cycle: classes → classes"),
        ("0.001", "-1", 9, "greater than or equal to 0"),
        ("0.001", "0,001", 9, "decimals with a point"),
        ("0.001", ".nan", 9, "must be a valid number"),
        ("0.001", "", 9, "'spatial' is empty"),
        ("false", "maybe", 10, "boolean"),
        ("    image: image\n", "", 6, "needs 'image'"),
        ("labels}", "labels", 5, "brackets"),
        ("use: volumes", 'use: "D:\\new\\t1.yaml"', 5, "backslash"),
        ("use: volumes", 'use: "C:\\Users\\a.yaml"', 5, "backslash"),
        ("use: volumes", 'use: "D:\\U20240101\\a.yaml"', 5, "backslash"),
        ("use: volumes", 'use: volumes, note: "a \\ud800"', 5, "backslash"),
        ("spatial", "spatial\N{ZERO WIDTH SPACE}", 9, r"no 'spatial\\u200b'"),
        ("use: volumes", "use: other.YAML", 5, "There is no file"),
        ("use: volumes", "use: mine.yaml", 5, "using itself"),
        ("false", "!!python/object/apply:os.getcwd []", 10, "no `!` tags"),
        ("version: 1", "version: 2", 1, "newer imgpipe"),
        ("sizes: sizes", "../x: sizes", 12, "cannot be a name"),
        ("sizes: sizes", "Cases: sizes", 12, "share its file"),
        ("sizes: sizes", "sizes: sizes\ntune: {classes.mm: [2]}", 13, "Did you mean 'classes.m'"),
        ("sizes: sizes", "sizes: sizes\ntune: {classes.m: {low: 1, high: 3}}", 13, "greater than 1"),
    ],
)
def test_each_error_gives_the_file_the_line_and_advice(load, old, new, line, advice):
    with pytest.raises(PipelineError, match=rf"mine\.yaml, line {line}: .*{advice}"):
        load(CLEAN.replace(old, new))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOMB, "aliases expanded"),
        ("a: &a [*a]", "not defined above"),
        ("[" * 100_000, "nested more than"),
        ("#" * 300_000, "over 256 KiB"),
        (f"# café\n{CLEAN}".encode("cp1252"), "Save it as UTF-8"),
        ("", "The file is empty"),
        (f"```yaml\n{CLEAN}```", "line 1: .*Remove the lines of ```"),
        (f"%YAML 1.3\n---\n{CLEAN}", "Remove the `%YAML` line"),
        (f"{CLEAN}\x1a", r"control character '\\x1a'"),
        (CLEAN.encode("utf-16-le"), "Save it as UTF-8"),
        (f'{CLEAN}name: "' + r"\t" * 20_000 + ' "\nnames: 1', "Did you mean 'name'"),
    ],
    ids=range(11),
)
def test_what_is_no_pipeline_is_refused(load, text, cause):
    with pytest.raises(PipelineError, match=cause):
        load(text)


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(" \n:-[]{},&*!|>'\"?%#~.\\", max_size=3)
        )
    )
)
def test_any_typo_loads_or_gives_a_located_error(load, edits):
    text = CLEAN
    for position, removed, typed in edits[:3]:
        text = text[:position] + typed + text[position + removed :]
    try:
        outcome = bool(load(text)["outputs"])
    except PipelineError as error:
        outcome = "mine.yaml, line" in str(error)
    assert outcome


def test_settings_change_one_load_only(load):
    assert load(CLEAN, {"classes.m": 1.5})["steps"]["classes"]["m"] == 1.5
    assert load(CLEAN)["steps"]["classes"]["m"] == 2
    with pytest.raises(PipelineError, match=r"params\['clases.m'\]: .*Did you mean 'classes'"):
        load(CLEAN, {"clases.m": 1.5})


@pytest.mark.parametrize("typed", ["run #2", "T1: 3 T", "*.tif", "@home", "- 5", "100%", "`a`", "it's"])
def test_text_on_the_command_line_stays_whole(load, typed):
    assert load(CLEAN, {"sizes.note": parse_value(typed, "--set")})["steps"]["sizes"]["note"] == typed


def test_a_tilde_that_names_no_home_is_part_of_the_name():
    with pytest.raises(PipelineError, match="neither a pipeline file"):
        load_pipeline("~$mine.yaml")


def test_a_step_can_use_another_pipeline(load):
    text = """
    version: 1
    inputs: {image: intensity}
    steps:
      head: {use: brain-tissue, image: image, classes.m: 1.7}
      whole: {use: volumes, labels: head.mask}
    outputs: {whole: whole, tissue: head.tissue}
    """
    steps = load(text, {"head.tissue.contrast": "t2"})["steps"]
    assert list(steps) == ["head.brain", "head.classes", "head.tissue", "whole"]
    assert steps["whole"]["labels"] == steps["head.classes"]["mask"] == "head.brain"
    assert (steps["head.classes"]["m"], steps["head.tissue"]["contrast"]) == (1.7, "t2")


def test_the_schema_accepts_the_built_ins_and_rejects_a_typo():
    validator, yaml = jsonschema.Draft202012Validator(pipeline_schema()), YAML(typ="safe")
    for source in CLEAN, *built_in_pipelines().values():
        validator.validate(yaml.load(source))
    assert not validator.is_valid(yaml.load(CLEAN.replace("spatial", "spacial")))
