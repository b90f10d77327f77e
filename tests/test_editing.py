"""Saving changed parameters into a pipeline's own text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgpipe import ImgpipeError
from imgpipe.pipeline import built_in_pipelines, load_pipeline
from imgpipe.pipeline.document import parse_value
from imgpipe.pipeline.editing import as_yaml, edited_text

HEAD = "version: 1  # top\ninputs: {image: intensity}\noutputs: {out: image}\nsteps:\n"
BLUR = "use: gaussian, image: image"
FCM = "  a:\n    use: fuzzy_cmeans\n    image: image\n"
NOTE = "  a:\n    use: volumes\n    labels: b\n"
OTSU = "  b: {use: threshold, image: image}\n"


def steps_of(path, changes=None):
    return [(step.name, step.stage, step.parameters) for step in load_pipeline(path, changes).steps]


def edit(folder, text, changes, encoding="utf-8"):
    """Also checks that the new text means what the old one does with the changes set."""
    old, new = folder / "old.yaml", folder / "new.yaml"
    old.write_bytes(text.encode(encoding))
    edited = edited_text(old, changes, new)
    new.write_bytes(edited.encode())
    assert steps_of(new) == steps_of(old, changes)
    return edited


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        (f"  a:   {{{BLUR}, sigma:  1e-1}}  # é\n", {"a.sigma": 2.0}, f"  a:   {{{BLUR}, sigma:  2}}  # é\n"),
        (f"  a: {{{BLUR}, }}\n", {"a.sigma": "2 mm"}, f"  a: {{{BLUR}, sigma: 2 mm, }}\n"),
        (f"{FCM}    m: 2  # why\n", {"a.m": 1.5}, f"{FCM}    m: 1.5  # why\n"),
        (
            f"{FCM}    m: 2  # why\n\n# end",
            {"a.bias": True},
            f"{FCM}    m: 2  # why\n    bias: true\n\n# end",
        ),
        (f"{FCM}    m: 2", {"a.bias": True}, f"{FCM}    m: 2\n    bias: true"),
        (f"{FCM}    weights:\n    m: 2\n", {"a.weights": [1.0]}, f"{FCM}    weights: [1]\n    m: 2\n"),
        (f"{FCM}    weights:  # x\n", {"a.weights": [1.0]}, f"{FCM}    weights: [1]  # x\n"),
        (f"{FCM}    weights: [1]  # x\n", {"a.weights": None}, f"{FCM}    weights: null  # x\n"),
        (
            f"{FCM}    weights:\n    - 1  # T1\n    - 2  # T2\n    m: 2\n",
            {"a.weights": [1, 3]},
            f"{FCM}    weights: [1, 3]  # T1  # T2\n    m: 2\n",
        ),
        (
            f"{FCM}    weights:\n      - 1  # T1\n{OTSU}",
            {"a.m": 3},
            f"{FCM}    weights:\n      - 1  # T1\n    m: 3\n{OTSU}",
        ),
        (
            f"{NOTE}    note: |\n      x\n{OTSU}",
            {"a.note": "it's: #1"},
            f"{NOTE}    note: 'it''s: #1'\n{OTSU}",
        ),
        (
            f"{NOTE}    note: |\n      x\n{OTSU}",
            {"a.column": "null"},
            f"{NOTE}    note: |\n      x\n    column: 'null'\n{OTSU}",
        ),
        (
            f"  a: {{{BLUR}, sigma: &s 1}}\n  b: {{{BLUR}, sigma: *s}}\n",
            {"a.sigma": 2},
            f"  a: {{{BLUR}, sigma: &s 2}}\n  b: {{{BLUR}, sigma: 1}}\n",
        ),
        (
            f"  a: &a {{{BLUR}, sigma: 1}}\n  b: *a\n  c:\n    <<: *a\n",
            {"a.sigma": 2},
            f"  a: &a {{{BLUR}, sigma: 2}}\n  b: {{<<: *a, sigma: 1}}\n  c:\n    <<: *a\n    sigma: 1\n",
        ),
        (
            f"  a: &a {{{BLUR}}}\n  b: *a\n",
            {"a.sigma": 2},
            f"  a: &a {{{BLUR}, sigma: 2}}\n  b: {{<<: *a, sigma: 1}}\n",
        ),
        (
            "  a: {use: nuclei, image: image}\n",
            {"a.smooth.sigma": "12%"},
            "  a: {use: nuclei, image: image, smooth.sigma: 12%}\n",
        ),
    ],
)
def test_only_the_changed_entry_is_touched(tmp_path, before, changes, after, newline):
    before, after = ((HEAD + text).replace("\n", newline) for text in (before, after))
    assert edit(tmp_path, before, changes) == after


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_encodings(tmp_path, encoding):
    text = f"{HEAD}  a: {{{BLUR}, sigma: 1}}  # µ😀\n  b: {{{BLUR}, sigma: 1}}\n"
    assert edit(tmp_path, text, {"b.sigma": 3}, encoding).endswith(f"# µ😀\n  b: {{{BLUR}, sigma: 3}}\n")


@pytest.mark.parametrize("name", built_in_pipelines())
def test_every_parameter_of_a_built_in_can_be_spelt_out(tmp_path, name):
    pipeline = load_pipeline(name)
    text = pipeline.path.read_text()
    assert edit(tmp_path, text, {}) == text
    assert edit(tmp_path, text, pipeline.plain_parameters()).count("#") == text.count("#")


def test_a_used_file_is_still_found_from_another_folder(tmp_path):
    (tmp_path / "inner.yaml").write_text(f"{HEAD}  a: {{{BLUR}}}\n".replace("out: image", "out: a"))
    (tmp_path / "old.yaml").write_text(f"{HEAD}  a: {{use: inner.yaml, image: image}}\n")
    (new := tmp_path / "deep/new.yaml").parent.mkdir()
    new.write_text(edited_text(tmp_path / "old.yaml", {"a.a.sigma": 3}, new))
    assert steps_of(new) == steps_of(tmp_path / "old.yaml", {"a.a.sigma": 3})


def test_an_alias_outside_the_steps_is_not_changed_behind_the_users_back(tmp_path):
    text = f"{HEAD}  a: {{{BLUR}, sigma: &s 1}}\ntune:\n  a.sigma: [*s, 3]\n"
    with pytest.raises(ImgpipeError, match="Spell it out"):
        edit(tmp_path, text, {"a.sigma": 2})


@given(st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" ")) | st.just("two\n lines"))
def test_any_text_is_read_back(text):
    assert parse_value(f"{{key: {as_yaml(text)}}}", "").plain() == {"key": text}
