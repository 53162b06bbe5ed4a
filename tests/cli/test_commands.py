import json

import pytest

import gemmwise
from gemmwise import Ranking, VendorTime
from gemmwise.cli.output import print_ranking
from gemmwise.formats.shapes import read_work
from gemmwise.formats.timings_file import write_timings
from gemmwise.types.serialization import from_json


def test_the_table_shows_each_config_with_cublas_beside_it(capsys):
    ranking = gemmwise.rank((4096, 4096, 4096), "h100", count=2)
    best = ranking.configs[0]
    vendor = VendorTime(best.runtime_s * 1.25, "calibrated")
    print_ranking(Ranking(**vars(ranking) | {"vendor": vendor}))
    first, _, cublas = (line.split() for line in capsys.readouterr().out.splitlines()[4:7])
    assert first[:3] == ["1", *str(best.config).split()[:2]]
    assert {f"{best.runtime_s * 1e6:.1f}", "1.25x", best.basis} <= set(first)
    assert cublas[:2] == ["cuBLAS", f"{vendor.runtime_s * 1e6:.1f}"]


def test_rank_takes_every_part_of_a_problem(run_gemmwise):
    options = "-g h100 -p fp16 --layout TT --bias --lda 512 --groups 24,40 --group-axis m -n 2"
    printed = run_gemmwise("rank", 64, 128, 256, *options.split(), "--json").stdout
    problem = gemmwise.Problem(
        64, 128, 256, 1, "fp16", "TT", lda=512, bias=True, groups=(24, 40), group_axis="m"
    )
    assert from_json(Ranking, json.loads(printed)) == gemmwise.rank(problem, "h100", count=2)


def test_estimate_describes_the_best_config_or_the_one_named(run_gemmwise):
    best, second = gemmwise.rank((512, 512, 512), "h100", count=2).configs
    command = ("estimate", "512x512x512", "--gpu", "h100")
    assert str(best.config) in run_gemmwise(*command).stdout
    named = json.loads(run_gemmwise(*command, "--config", second.config, "--json").stdout)
    assert named["config"] == second.config.to_dict()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("rank -1 8 8 --gpu h100", 2, "m: got -1"),
        ("rank 8 8 --gpu h100", 2, "shape:"),
        ("rank 8 8 8 --gpu h101", 2, "H100_SXM"),
        ("rank 8 8 8 --gpu h100 --jsno", 2, "--jsno: is no option"),
        ("rank 8 8 8 --gpu h100 --revision abc", 2, "not the shipped one"),
        ("import absent.gz --database a.db", 1, "absent.gz: No such file"),
        ("revisions -g h100 --database a.db --url b", 2, "give one of them"),
    ],
)
def test_a_failure_is_one_line_and_an_exit_code(run_gemmwise, arguments, code, message):
    result = run_gemmwise(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)
    assert message in result.stderr


def test_a_discovery_set_is_written_as_measure_reads_it(run_gemmwise, tmp_path):
    run_gemmwise("export", "discovery-set", "--gpu", "h100", "--count", 40, "-o", "set.json")
    expected = [(each.problem, each.config) for each in gemmwise.discovery_set("h100", count=40)]
    assert read_work(tmp_path / "set.json", {}) == expected


def test_import_and_calibrate_on_the_database_reach_its_server(
    run_gemmwise, tmp_path, database, start_server, slow_batch
):
    write_timings(tmp_path / "run.gz", slow_batch)
    count = len(slow_batch.timings)
    assert (
        f"added {count} timings" in run_gemmwise("import", "run.gz", "--database", database).stdout
    )
    fitted = run_gemmwise("calibrate", "--gpu", "h100", GEMMWISE_DATABASE_URL=database).stdout
    assert fitted.startswith("Promoted")

    _, url = start_server()
    assert f"{count} already stored" in run_gemmwise("import", "run.gz", "--url", url).stdout
    ranked = run_gemmwise("rank", "64x64x64", "--gpu", "h100", GEMMWISE_URL=url).stdout
    assert f"revision {fitted.split()[2]}" in ranked


def test_importing_timings_of_other_kernels_says_that_they_go_unused(
    run_gemmwise, tmp_path, database, slow_batch
):
    for version, is_unused in (("older", True), (None, False)):
        conditions = gemmwise.Conditions("h100", kernel_version=version)
        write_timings(tmp_path / "run", gemmwise.TimingBatch(conditions, slow_batch.timings[:1]))
        said = run_gemmwise("import", "run", "--database", database).stdout
        assert "added 1 timings" in said
        assert ("not the current one" in said) == is_unused


def test_a_port_in_use_is_named(run_gemmwise, url, database):
    result = run_gemmwise("serve", "--port", url.rpartition(":")[2], "--database", database)
    assert result.returncode == 1
    assert "cannot listen on 127.0.0.1" in result.stderr


def test_one_problem_is_counted_in_the_singular(run_gemmwise):
    printed = run_gemmwise("workload", "64x64x64", "--gpu", "h100").stdout
    assert printed.startswith("1 problem on H100_SXM")
