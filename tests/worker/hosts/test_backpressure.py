from flowdc.worker.hosts.backpressure import Backpressure


def test_redirected_rows_wait_about_a_second_however_slow_their_target_is():
    for rate in (2, 20, 200):
        pressure, waiting, waits = Backpressure(), [], []
        for step in range(10 * rate):
            now = step / rate
            while not pressure.holds_back("source", now):
                waiting.append(job := object())
                pressure.on_forwarded(job, "source", "target", now)
            waits.append(pressure.on_left(waiting.pop(0), now)[1])
        assert 0.5 < max(waits) <= 2.1


def test_two_hosts_never_hold_back_each_other():
    pressure = Backpressure()
    for number in range(9):
        pressure.on_forwarded(("a", number), "a", "b", 0)
    assert pressure.holds_back("a", 0)
    pressure.on_forwarded(("b", 0), "b", "a", 0)
    assert not pressure.holds_back("a", 0)


def test_rows_that_waited_too_long_do_not_make_their_target_look_fast():
    pressure = Backpressure()
    for row in range(30):
        pressure.on_forwarded(row, "source", "target", 0)
    for row in range(29):
        pressure.on_left(row, 2)
    assert pressure.holds_back("source", 2)
    pressure.on_left(29, 2)
    assert not pressure.holds_back("source", 2, in_flight=5)
