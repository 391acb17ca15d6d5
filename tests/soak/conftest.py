def pytest_addoption(parser):
    parser.addoption(
        "--soak-seconds", type=float, default=300, help="how long each soak test keeps calling"
    )
    parser.addoption(
        "--sanitized",
        action="store_true",
        help="the server is built with ASan, which holds freed memory and looks for leaks itself",
    )
