"""The W3C traceparent header, in the log."""

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
USUAL = f"00-{TRACE}-{PARENT}-01"
LATER = f"cc-{TRACE}-{PARENT}-01"
LOGGED_AS = {
    USUAL: USUAL,
    f"{LATER}-a-field-of-the-future": LATER,
    f"{LATER}1": None,
    f"{USUAL}-more": None,
    USUAL[:-1]: None,
    USUAL.upper(): None,
    f"ff-{TRACE}-{PARENT}-01": None,
    f"00-{'0' * 32}-{PARENT}-01": None,
    f"00-{TRACE}-{'0' * 16}-01": None,
    '"}{': None,
}


def test_a_valid_header_is_logged_and_any_other_ignored(
    start_server, connect, read_log, wait_until
):
    server = start_server("--log_level=debug")
    wire = connect(server.address)
    for number, given in enumerate(LOGGED_AS):
        assert wire.sum(metadata=[("traceparent", given), ("x-request-id", str(number))]) == 6

    def logged():
        calls = [line for line in read_log(server) if "request_id" in line]
        return {int(line["request_id"]): line.get("traceparent") for line in calls}

    wait_until(lambda: len(logged()) == len(LOGGED_AS))
    assert logged() == dict(enumerate(LOGGED_AS.values()))
