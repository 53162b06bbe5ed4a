import json
import os

from gemmwise_kernels.worker.spool import MOST_SET_ASIDE, Result, Spool

URL = "http://127.0.0.1:8000"
RESULT = Result("../lease", {"timings": [], "skipped": []})


def test_a_result_waits_for_its_own_server_only(tmp_path):
    Spool(tmp_path, URL).put(RESULT)
    assert Spool(tmp_path, "http://127.0.0.1:9000").recover() == []
    spool = Spool(tmp_path, f"{URL}/")
    assert spool.recover() == [RESULT]
    (file,) = spool.folder.glob("*.json")
    assert file.stat().st_mode & 0o077 == 0
    spool.remove(RESULT)
    assert spool.recover() == []


def test_torn_and_foreign_files_are_set_aside(tmp_path):
    spool = Spool(tmp_path, URL)
    spool.put(RESULT)
    (file,) = spool.folder.glob("*.json")
    whole = file.read_bytes()
    newer = json.dumps(json.loads(whole) | {"version": 2}).encode()
    for content in (whole[:-5], b"", b"\xff\x00", b"[]", b"[" * 100_000, newer):
        file.write_bytes(content)
        assert spool.recover() == []
        assert not file.exists()
        assert (spool.folder / "set-aside" / file.name).read_bytes() == content


def test_a_write_that_was_cut_off_is_left_until_it_is_old(tmp_path):
    spool = Spool(tmp_path, URL)
    part = spool.folder / "tmp1.part"
    part.write_text("{")
    assert (spool.recover(), part.exists()) == ([], True)
    os.utime(part, (0, 0))
    assert (spool.recover(), part.exists()) == ([], False)


def test_only_so_many_files_are_kept_aside(tmp_path):
    spool = Spool(tmp_path, URL)
    spool.put(RESULT)
    for index in range(MOST_SET_ASIDE + 3):
        (spool.folder / f"{index}.txt").touch()
    assert spool.recover() == [RESULT]
    assert len(list((spool.folder / "set-aside").iterdir())) == MOST_SET_ASIDE
