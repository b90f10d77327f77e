"""The report ranks the right cases first, and works in a browser."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile

import imgpipe
from imgpipe import Table
from imgpipe.report.review import OUTLYING, robust_scores
from imgpipe.results.figures import figures_of
from tests.cohorts import make_cohort, save, spots
from tests.samples import nested_tissues, phantom, scan_of

pytestmark = pytest.mark.usefixtures("workplace")
BROWSER = """
    --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-sync
    --disable-component-update --user-data-dir=profile --virtual-time-budget=5000 --dump-dom
"""
PROBE = """<script>
const errors = [], all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);
const enter = (selector, value) => {
  all(selector)[0].value = value;
  all(selector)[0].dispatchEvent(new Event("input", { bubbles: true }));
};
addEventListener("error", (event) => errors.push(event.message));
addEventListener("load", () => {
  const seen = { errors };
  try { %s } catch (error) { errors.push(String(error)); }
  document.body.innerText = JSON.stringify(seen);
  document.body.className = "seen";
});
</script>"""


def in_a_browser(actions):
    """The page alone, away from its folder. The actions are JavaScript that fills in `seen`."""
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed.")
    page = Path("out/report.html").read_text()
    assert not re.search(r"""(src|href)=["']?(https?:)?//""", page)
    Path("alone.html").write_text(page.replace("<head>", f"<head><meta charset=utf-8>{PROBE % actions}"))
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [browser, *BROWSER.split(), offline, Path("alone.html").absolute().as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r'<body class="seen">(.*)</body>', shown)[1]))
    assert seen.pop("errors") == []
    return seen


def test_a_thousand_cases():
    make_cohort(996)
    marked = "<img src=x onerror=alert(1)><!--"
    Path(f"scans/{marked}.tif").write_bytes(b"")
    save("scans/crowded.tif", 25)
    save("scans/é #1.tif", 3)
    tifffile.imwrite("scans/vast.tif", spots(4).repeat(9, 0).repeat(9, 1))
    imgpipe.batch("count.yaml", "scans", "out", progress=False)
    assert Path("out/report.html").stat().st_size < 30e6
    seen = in_a_browser("""
        seen.flagged = texts("#flagged .card strong");
        seen.reason = texts("#flagged .card")[2];
        seen.titles = texts("#distributions .title");
        seen.steps = texts("#steps td:first-child");
        seen.pictures = all("#all .card img").filter((image) => image.naturalWidth).length;
        seen.nodes = all("*").length;
        all("#all > button")[0].click();
        seen.extended = all("#all .card").length;
        enter("#order", "0 -1");
        seen.most = texts("#all .card strong")[0];
        enter("#search", "É #");
        seen.searched = texts("#all .card strong");
        all("#distributions circle")[0].dispatchEvent(new Event("click"));
        seen.opened = [all("dialog")[0].open, texts("dialog h3")[0], texts("dialog caption")[0]];
        all("#flagged .card")[0].click();
        all("#next")[0].click();
        seen.next = texts("dialog h3")[0];
    """)
    assert seen["flagged"] == [marked, "vast", "crowded"]
    assert "objects: count is 25; the cohort's median is 4." in seen["reason"]
    assert {"objects: count", "objects: median size"} <= set(seen["titles"])
    assert seen["steps"] == ["(read)", "inside", "labels", "objects", "(draw)", "(write)"]
    assert (seen["pictures"], seen["extended"], seen["nodes"] < 2000) == (59, 120, True)
    assert (seen["most"], seen["searched"], seen["next"]) == ("crowded", ["é #1"], "vast ok outlier")
    assert seen["opened"] == [True, "crowded ok outlier", "objects: the first 20 of 25 rows"]


def test_a_small_cohort_does_not_claim_to_have_no_outliers():
    make_cohort(5)
    imgpipe.batch("count.yaml", "scans", "out", progress=False)
    seen = in_a_browser("""seen.said = texts("#flagged > p")[0];""")
    assert seen["said"] == "No case failed or warned. Finding outliers takes 8 cases."


def test_one_scan_is_shown_in_full():
    scan, mask, _ = phantom()
    imgpipe.write(scan, "a.nii")
    imgpipe.write(mask, "mask.nii")
    imgpipe.batch("brain-tissue", "a.nii", "out", mask="mask.nii")
    seen = in_a_browser("""
        seen.headings = texts("#few th");
        seen.legend = texts("#few figcaption")[0];
        seen.drawn = all("#few img")[0].naturalWidth > 0;
    """)
    headings = ["tissue", "mL", "contrast_to_noise", "bias_range (%)"]
    assert seen == {"headings": headings, "legend": "maskCSFGMWM", "drawn": True}


def test_outliers_are_found_among_others_and_normal_values_are_seldom_flagged():
    values = np.random.default_rng(0).normal(600, 50, 2000)
    assert (np.abs(robust_scores(values)) > OUTLYING).mean() < 0.002
    values[:100], values[100] = 0, np.nan
    assert np.flatnonzero(robust_scores(values[:1000]) < -2 * OUTLYING).tolist() == list(range(100))
    assert not robust_scores(np.array([1.0, 1, 1, 50])).any()


def test_the_figures_of_a_table():
    objects = Table({"label": [1, 2, 3], "size": [9, None, 4.0], "unit": ["px"] * 3, "centroid_x": [1, 2, 3]})
    assert figures_of("t", objects) == {"t: count": 3, "t: median size": 6.5}
    assert figures_of("t", objects.head(1)) == {"t: count": 1, "t: median size": 9}
    assert figures_of("t", objects.head(0)) == {"t: count": 0}
    assert figures_of("t", Table({"tissue": ["GM"], "ml": [2.0]}, {"ml": "mL"})) == {"t: GM (mL)": 2}
    assert figures_of("t", Table({"dice": [0.5], "gap": [np.nan]})) == {"t: dice": 0.5}


@pytest.mark.parametrize(("noise", "slope"), [(2, 0), (5, 0.3)])
def test_quality_measures_the_noise_and_bias_that_were_put_in(device, noise, slope):
    truth = nested_tissues((90, 80, 70))
    field = np.broadcast_to(np.linspace(1 - slope, 1 + slope, 70, dtype=np.float32), truth.shape)
    scan = imgpipe.Image(scan_of(truth, noise=noise) * field, unit="mm")
    quality = imgpipe.run("brain-tissue", image=scan, mask=truth > 0, device=device)["quality"]
    assert quality["contrast_to_noise"][0] == pytest.approx((140 - 90) / noise, rel=0.05)
    assert quality["bias_range"][0] == pytest.approx(
        100 * np.ptp(np.percentile(field[truth > 1], [1, 99])), abs=2
    )
