from gemmwise.formats.timings_file import write_timings
from tests.benchmarks.server import serving


def test_the_benchmark_fills_a_store_and_gets_every_figure(tmp_path, slow_batch):
    latencies = serving.measure_latencies(rows=10_000, requests=5)
    write_timings(tmp_path / "sweep", slow_batch)
    refit = serving.measure_refit(tmp_path / "sweep", rows=3)
    assert (latencies.rows, refit.rows) == (10_000, 3)
    assert serving.render(latencies, refit).row_count == 6
