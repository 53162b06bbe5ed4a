"""A release's files are read whole, with no help from its store."""

import json

import pytest

import gemmwise

pytestmark = pytest.mark.both_databases

IMPORTED = (
    "problem", "config", "runtime_s", "failure", "gpu", "backend", "kernel_version", "method",
    "cache", "environment", "disturbance",
)  # fmt: skip


def contents(answer, gpu):
    rows = [each for each in answer["timings"] if each["gpu"] == gpu and not each["retracted"]]
    return sorted(json.dumps([row.get(name) for name in IMPORTED], sort_keys=True) for row in rows)


@pytest.mark.parametrize(
    ("name", "gpu"), [("timings.jsonl.gz", "LAB_H200"), ("timings.csv", "H200_SXM")]
)
def test_timings_import_into_a_new_store(release, client, http, name, gpu):
    path = "/v1/timings?backend=triton&limit=10000"
    report = client.import_file(release.folder / name)
    assert report.skipped == ()
    expected = contents(release.answers[path], gpu)
    assert len(expected) > 20
    assert contents(http.get(path).json(), gpu) == expected


def test_a_timings_file_brings_its_gpu(release, client, http):
    client.import_file(release.folder / "timings.jsonl.gz")
    path = "/v1/gpus/LAB_H200"
    assert http.get(path).json().items() >= release.answers[path].items()


def test_a_pinned_table(release):
    written = json.loads((release.folder / "table.json").read_text())
    table = gemmwise.read_table(release.folder / "table.json")
    assert (table.revision, len(written["rankings"])) == (written["revision"], 2)
    for then in written["rankings"]:
        now = table.ranking(then["problem"])
        assert (now.gpu, now.backend) == (written["gpu"], written["backend"])
        assert (now.vendor.runtime_s, now.prefer_vendor) == (
            then["vendor"]["runtime_s"],
            then["prefer_vendor"],
        )
        assert [
            [each.config.to_dict(), each.runtime_s, list(each.runtime_range_s), each.basis]
            for each in now.configs
        ] == [list(each.values()) for each in then["configs"]]
