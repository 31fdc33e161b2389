from antiphon.host.turnstile import Turnstile


def test_a_step_that_fails_holds_up_nothing_behind_it(caplog):
    turnstile, done = Turnstile(), []
    place = turnstile.take()
    turnstile.in_order(lambda: 1 / 0)
    turnstile.in_order(lambda: done.append("next"))
    turnstile.leave(place)
    assert done == ["next"]
    assert not turnstile.taken
    assert "ZeroDivisionError" in caplog.text
