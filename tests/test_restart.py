import httpx

QUESTION = {"m": 4096, "n": 4096, "k": 4096, "gpu": "h100"}


def test_timings_that_contradict_the_answer_change_it_and_outlive_a_kill(start_server):
    server, url = start_server()
    before = httpx.get(f"{url}/v1/configs", params=QUESTION).json()
    first, last = before["configs"][0], before["configs"][-1]
    assert last["basis"] != "measured"
    contradiction = [
        {"problem": before["problem"], "config": entry["config"], "runtime_s": runtime_s}
        for entry, runtime_s in ((first, first["runtime_s"] * 3), (last, first["runtime_s"] * 0.9))
    ]
    receipt = httpx.post(f"{url}/v1/timings", json={"gpu": "h100", "timings": contradiction})
    assert receipt.json()["accepted"] == 2
    server.kill()
    server.wait()

    server, url = start_server()
    after = httpx.get(f"{url}/v1/configs", params=QUESTION).json()["configs"]
    assert (after[0]["config"], after[0]["basis"]) == (last["config"], "measured")
    assert after[0]["runtime_s"] == first["runtime_s"] * 0.9
    assert first["config"] not in [entry["config"] for entry in after]
    server.terminate()
    assert server.wait() == 0
